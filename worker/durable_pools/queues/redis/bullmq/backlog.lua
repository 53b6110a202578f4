-- Fills in the hooks of backlog_header.lua for BullMQ. Ids start again when Redis loses its data, so
-- a job's name is the time at which it was queued, a space, and its id.

local function queued_at(q, id)
  return call("HSTRLEN", q .. id, "timestamp") < 20 and tonumber(call("HGET", q .. id, "timestamp"))
end

function queue.has_jobs(q)
  return call("EXISTS", q .. "wait", q .. "prioritized", q .. "delayed", q .. "paused", q .. "active") > 0
end

function queue.oldest(q, sample)
  local oldest, saw_all = NOW, true
  for _, ids in ipairs({
    call("LRANGE", q .. "wait", -sample, -1), call("LRANGE", q .. "paused", -sample, -1),
    call("LRANGE", q .. "active", -sample, -1), first_of(q .. "prioritized", sample), first_of(q .. "delayed", sample),
  }) do
    saw_all = saw_all and #ids < sample
    for _, id in ipairs(ids) do oldest = math.min(oldest, queued_at(q, id) or NOW) end
  end
  return oldest, saw_all
end

function queue.forget_failed(q)
  local failed = q .. "failed"
  for _, id in ipairs(call("ZRANGEBYSCORE", failed, "-inf", NOW - {{jobs.FAILED_JOB_TTL_MS}}, "LIMIT", 0, 1000)) do
    call("DEL", q .. id, q .. id .. ":logs")
    call("ZREM", failed, id)
  end
end

function queue.waiting(q, most, before)
  local names = {}
  if call("HEXISTS", q .. "meta", "paused") == 1 then return names end
  local function add(ids)
    for _, id in ipairs(ids) do
      local at = #id <= 255 and queued_at(q, id)
      if at and at <= before then names[#names + 1] = string.format("%.0f %s", at, id) end
    end
    most = most - #ids
  end
  add(call("LRANGE", q .. "wait", -most, -1))
  add(first_of(q .. "prioritized", most))
  add(first_of(q .. "delayed", most))
  return names
end

function queue.place(q, name) return q .. string.match(name, " (.*)"), "data" end

function queue.beat(channel, beats)
  for _, beat in ipairs(beats) do call("PUBLISH", channel, beat) end
end
