-- Recovers the jobs of a BullMQ queue whose workers have stopped renewing them.

function transport.leases(q)
  local leases = {}
  for _, id in ipairs(call("LRANGE", q .. "active", 0, -1)) do
    leases[id] = call("GET", q .. id .. ":lock") or nil
  end
  return leases
end

function transport.remark(q, id, text)
  call("HSET", q .. id, NOTE_FIELD, with_remark(call("HGET", q .. id, NOTE_FIELD), text))
end

-- The job goes to the very front, whatever its priority. One that has stalled too often is marked,
-- and the worker that claims it next fails it without running it.
function transport.stall(q, id)
  local stalls = redis.pcall("HINCRBY", q .. id, "stc", 1)
  if type(stalls) == "table" then return deactivate(q, id) end -- the key does not hold a job
  if stalls > MAX_STALLS then
    call("HSET", q .. id, "defa", {{bullmq.STALLED_TOO_OFTEN}})
  end
  requeue(q, id, 0)
  notify(q, "XADD", q .. "events", "*", "event", "stalled", "jobId", id)
end

-- All of a queue's workers, Node's too, share one sweep in each interval. It notes the active
-- jobs in `stalled`, a renewal takes its job off that set, and the next sweep requeues those that
-- are still there and have no lock.
function transport.sweep(q, interval_ms)
  local active, noted, requeued = q .. "active", q .. "stalled", 0
  if call("LLEN", active) == 0 then return 0 end
  if not call("SET", q .. "stalled-check", NOW_TEXT, "PX", interval_ms, "NX") then return 0 end

  for _, id in ipairs(call("SMEMBERS", noted)) do
    if call("EXISTS", q .. id .. ":lock") == 0 and call("LPOS", active, id) then
      transport.stall(q, id)
      requeued = requeued + 1
    end
  end
  call("DEL", noted)
  for from = 0, call("LLEN", active) - 1, 1000 do
    call("SADD", noted, unpack(call("LRANGE", active, from, from + 999)))
  end
  trim_events(q)
  return requeued
end
