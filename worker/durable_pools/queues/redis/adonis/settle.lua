-- Checks, extends and ends the leases on the jobs of a queue of the adapter.

-- A job that is back in `pending` is taken again if its counts show that nobody has claimed it
-- since: a sweep has requeued it, or Redis has lost our claim in a failover.
function ops.hold(q, id, lease, receipt)
  local claim = call("HGET", q .. "active", id)
  if claim then
    -- Decoding is needed only for a record that is not as `claim_record` left it.
    if string.sub(claim, -#lease - 3, -3) == '"' .. lease or parsed(claim).leaseToken == lease then
      return
    end
    return "taken"
  end
  local attempts_then, stalls_then = string.match(receipt, "(%S+) (%S+)")
  local attempts, stalls = counts(q, id)
  if attempts ~= tonumber(attempts_then) or stalls > stalls_then + 1 then
    -- A release counts as an attempt, so just one more is most likely our own release.
    local released = attempts == attempts_then + 1
    return not released and call("HGET", q .. "data", id) and "taken" or "gone"
  end
  if call("ZREM", q .. "pending", id) == 0 then return "gone" end
  set_counts(q, id, attempts, tonumber(stalls_then))
  call("HSET", q .. "active", id, claim_record(lease))
end

function ops.renew(q, id, lease, stalls)
  call("HSET", q .. "active", id, claim_record(lease))
  -- The stalls that a worker has counted itself are stored, so that they outlive it.
  if stalls ~= "0" then set_counts(q, id, (counts(q, id)), tonumber(stalls)) end
end

function ops.complete(q, ids)
  call("HDEL", q .. "active", unpack(ids))
  call("HDEL", q .. "data", unpack(ids))
  call("HDEL", q .. "metadata", unpack(ids))
end

-- The adapter keeps no failed jobs, so the key is our own.
function ops.fail(q, id, reason)
  call("HDEL", q .. "active", id) -- first, or after an error the job would be run and answered again
  local kept, data = q .. "dead:" .. id, call("HGET", q .. "data", id)
  ops.complete(q, {id})
  call("HSET", kept, "data", data or "", "reason", reason)
  call("PEXPIRE", kept, DAY_MS)
end

local function requeue(q, id, attempts, stalls)
  enqueue(q, id)
  set_counts(q, id, attempts, stalls)
  call("HDEL", q .. "active", id)
end

function ops.release(q, id, _, own_count)
  local attempts, stalls = counts(q, id)
  requeue(q, id, attempts + 1, tonumber(own_count) or stalls)
end

function ops.delay(q, id, own_count, ms)
  call("ZADD", q .. "delayed", NOW + ms, id)
  set_counts(q, id, counts(q, id) + 1, tonumber(own_count))
  call("HDEL", q .. "active", id)
end
