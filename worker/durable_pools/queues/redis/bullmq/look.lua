-- Reads one BullMQ queue for observe.lua, which describes the reply.

local function due_by(q, time)
  return call("ZCOUNT", q .. "delayed", 0, string.format("%.0f", (time + 1) * {{bullmq.DELAY_SCALE}} - 1))
end

local function look(q, ahead_ms)
  local added = tonumber(short_value(q .. "id")) or 0
  local wait, paused, active, prioritized = q .. "wait", q .. "paused", q .. "active", q .. "prioritized"
  if call("EXISTS", wait, paused, active, prioritized, q .. "delayed") == 0 then return added end

  -- The oldest prioritised job could be anywhere in its set, so only likely places are tried: both
  -- ends and, for `fair_by`, the start of the next round, where the keys with a backlog come first.
  local first, score = unpack(call("ZRANGE", prioritized, 0, 0, "WITHSCORES"))
  local second = first and call("ZRANGEBYSCORE", prioritized, math.floor(score) + 1, "+inf", "LIMIT", 0, 1)[1]
  local oldest = 0
  for _, id in ipairs({call("LINDEX", wait, -1), call("LINDEX", paused, -1), first or false, second or false,
                       call("ZRANGE", prioritized, -1, -1)[1] or false}) do
    local queued = short_id(id) and tonumber(short_field(q .. id, "timestamp"))
    if queued and (oldest == 0 or queued < oldest) then oldest = queued end
  end

  local leases = {}
  for i, id in ipairs(call("LRANGE", active, -MAX_ACTIVE, -1)) do
    leases[i] = short_value(q .. short_id(id) .. ":lock")
  end
  local due = due_by(q, NOW)
  return with_holders({
    added,
    call("LLEN", wait) + call("LLEN", paused) + call("ZCARD", prioritized),
    call("LLEN", active),
    call("ZCARD", q .. "delayed"),
    due,
    due_by(q, NOW + ahead_ms) - due,
    oldest,
    call("HEXISTS", q .. "meta", "paused"),
  }, leases)
end
