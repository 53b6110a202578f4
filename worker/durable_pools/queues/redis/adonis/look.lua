-- Reads one of the adapter's queues for observe.lua, which describes the reply.

local MAX_ENVELOPE_BYTES = 1024 * 1024 -- that are read for one queue
local MAX_CANDIDATES = 12 -- for the oldest job

-- When the oldest waiting job was queued, or 0. That job is the first of one of the priorities.
-- Under `fair_by` it is most likely the first of one of the next two rounds, and then its score is
-- not a time, so the time is read from its envelope.
local function oldest_in(q)
  local oldest, from, rounds, bytes = 0, "-inf", 0, 0
  for _ = 1, MAX_CANDIDATES do
    local id, score = unpack(call("ZRANGEBYSCORE", q .. "pending", from, "+inf", "WITHSCORES", "LIMIT", 0, 1))
    if not short_id(id) then break end
    local queued = score % PRIORITY_BAND
    local band = score - queued
    if queued >= EARLIEST_TIME_MS then
      from = band + PRIORITY_BAND
    else
      rounds, bytes = rounds + 1, bytes + call("HSTRLEN", q .. "data", id)
      from = band + (rounds % 2 == 1 and queued - queued % SCORES_PER_ROUND + SCORES_PER_ROUND or EARLIEST_TIME_MS)
      queued = bytes <= MAX_ENVELOPE_BYTES and created_at(call("HGET", q .. "data", id) or "")
    end
    if queued and (oldest == 0 or queued < oldest) then oldest = queued end
  end
  return oldest
end

local function look(q, ahead_ms, peer_lease_ms)
  local pending, delayed, active = q .. "pending", q .. "delayed", q .. "active"
  if call("EXISTS", pending, delayed, active) == 0 then return -1 end

  local leases = {}
  for i, id in ipairs(call("HRANDFIELD", active, MAX_ACTIVE)) do
    local claim = parsed(short_field(active, short_id(id)) or "{}")
    leases[i] = not has_run_out(claim, NOW, tonumber(peer_lease_ms)) and tostring(claim.leaseToken)
  end
  local due = call("ZCOUNT", delayed, "-inf", NOW)
  return with_holders({
    -1,
    call("ZCARD", pending),
    call("HLEN", active),
    call("ZCARD", delayed),
    due,
    call("ZCOUNT", delayed, "-inf", NOW + ahead_ms) - due,
    oldest_in(q),
    0,
  }, leases)
end
