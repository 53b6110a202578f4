-- Checks, extends and ends the leases on the jobs of a queue of the adapter.

-- A job that is back in `pending` is taken again if its counts show that nobody has claimed it
-- since: a sweep has requeued it, or Redis has lost our claim in a failover.
function transport.hold(q, id, lease, receipt)
  local claim = call("HGET", q .. "active", id)
  if claim then
    -- A record from `claim_record` ends in "TOKEN"}, so only any other has to be decoded.
    if string.sub(claim, -#lease - 3, -3) == '"' .. lease or parsed(claim).leaseToken == lease then
      return
    end
    return "taken"
  end
  local attempts_then, stalls_then = string.match(receipt, "(%S+) (%S+)")
  local attempts, stalls, note = counts(q, id)
  if attempts ~= tonumber(attempts_then) or stalls > stalls_then + 1 then
    -- A release counts as an attempt, so a count that is just one higher is most likely our own doing.
    local released = attempts == attempts_then + 1
    return not released and call("HGET", q .. "data", id) and "taken" or "gone"
  end
  if call("ZREM", q .. "pending", id) == 0 then return "gone" end
  set_counts(q, id, attempts, tonumber(stalls_then), note)
  call("HSET", q .. "active", id, claim_record(lease))
end

function transport.renew(q, id, lease, record)
  call("HSET", q .. "active", id, claim_record(lease))
  if record == "0" then return end
  local stalls, note = read_record(record)
  set_counts(q, id, (counts(q, id)), tonumber(stalls), note)
end

function transport.complete(q, ids)
  call("HDEL", q .. "active", unpack(ids))
  call("HDEL", q .. "data", unpack(ids))
  call("HDEL", q .. "metadata", unpack(ids))
end

-- The adapter keeps no failed jobs, so the key is our own.
function transport.fail(q, id, reason)
  -- The lease ends first. If a later command fails, the job must not be run and answered again.
  call("HDEL", q .. "active", id)
  local kept, data = q .. "dead:" .. id, call("HGET", q .. "data", id)
  transport.complete(q, {id})
  call("HSET", kept, "data", data or "", "reason", reason)
  call("PEXPIRE", kept, {{jobs.FAILED_JOB_TTL_MS}})
end

local function requeue(q, id, attempts, stalls, note)
  enqueue(q, id)
  set_counts(q, id, attempts, stalls, note)
  call("HDEL", q .. "active", id)
end

function transport.release(q, id, _, record)
  local attempts, stalls, note = counts(q, id)
  if record then stalls, note = read_record(record) end
  requeue(q, id, attempts + 1, tonumber(stalls), note)
end

function transport.delay(q, id, record, ms)
  local stalls, note = read_record(record)
  call("ZADD", q .. "delayed", NOW + ms, id)
  set_counts(q, id, counts(q, id) + 1, tonumber(stalls), note)
  call("HDEL", q .. "active", id)
end
