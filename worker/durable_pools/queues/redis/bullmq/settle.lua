-- Checks, extends and ends the leases on a BullMQ queue's jobs. A lease is the job's lock key.

local KEEP_FAILED_MS = 86400000

-- A lease that has run out is taken again if nobody has claimed the job since. The job may still
-- be active, a sweep may have requeued it, or Redis may have lost our claim in a failover.
-- The receipt has the job's count of starts, its start and its creation, as they were at the claim.
function ops.hold(q, id, lease, receipt)
  local holder = call("GET", q .. id .. ":lock")
  if holder == lease then return end

  local key = q .. id
  local starts, started, created = string.match(receipt, "(%d+) (%d+) (.*)")
  local job = call("HMGET", key, "ats", "processedOn", "timestamp", "finishedOn", "released")
  if job[3] ~= created or job[4] or job[5] == lease then return "gone" end
  local unclaimed = (job[1] == starts and job[2] == started) or (tonumber(job[1]) or 0) < tonumber(starts)
  if holder or not unclaimed then return "taken" end
  if not call("LPOS", q .. "active", id) then
    local removed = call("LREM", q .. "wait", -1, id) + call("LREM", q .. "paused", -1, id)
    if removed + call("ZREM", q .. "prioritized", id) == 0 then return "gone" end
    call("LPUSH", q .. "active", id)
  end
  call("HSET", key, "ats", starts, "processedOn", started)
  call("SET", key .. ":lock", lease, "PX", LEASE_MS)
end

-- The stalls that a worker has counted itself are stored, so that they outlive it.
local function store_stalls(q, id, stalls)
  if stalls and stalls ~= "0" then call("HSET", q .. id, "stc", stalls) end
end

function ops.renew(q, id, lease, stalls)
  call("SET", q .. id .. ":lock", lease, "PX", LEASE_MS)
  call("SREM", q .. "stalled", id)
  store_stalls(q, id, stalls)
end

local function after_finishing(q)
  trim_events(q)
  if call("EXISTS", q .. "wait", q .. "active", q .. "prioritized") == 0 then
    notify(q, "XADD", q .. "events", "*", "event", "drained")
  elseif settings(q).concurrency then
    wake_a_worker(q) -- which may have been turned away for lack of room
  end
end

-- No return value is stored: the engine reads the result, and BullMQ's events would keep a copy.
function ops.complete(q, ids)
  local active, events, keys = q .. "active", q .. "events", {}
  for i = 1, #ids do
    local key = q .. ids[i]
    keys[3 * i - 2], keys[3 * i - 1], keys[3 * i] = key, key .. ":lock", key .. ":logs"
  end
  call("DEL", unpack(keys))
  for i = 1, #ids do
    call("LREM", active, "-1", ids[i])
    notify(q, "XADD", events, "*", "event", "completed", "jobId", ids[i], "returnvalue", "null",
           "prev", "active")
  end
  call("SREM", q .. "stalled", unpack(ids))
  after_finishing(q)
end

local function deactivate(q, id)
  call("DEL", q .. id .. ":lock")
  call("LREM", q .. "active", "-1", id)
  call("SREM", q .. "stalled", id)
end

function ops.fail(q, id, reason)
  local key, failed, events = q .. id, q .. "failed", q .. "events"
  deactivate(q, id)
  local attempts = call("HINCRBY", key, "atm", 1)
  call("HSET", key, "failedReason", reason, "finishedOn", NOW_TEXT)
  call("HDEL", key, "defa")
  call("ZADD", failed, NOW_TEXT, id)
  for _, old in ipairs(call("ZRANGEBYSCORE", failed, "-inf", NOW - KEEP_FAILED_MS, "LIMIT", 0, 1000)) do
    call("DEL", q .. old, q .. old .. ":logs")
    call("ZREM", failed, old)
  end
  notify(q, "XADD", events, "*", "event", "failed", "jobId", id, "failedReason", reason, "prev", "active")
  notify(q, "XADD", events, "*", "event", "retries-exhausted", "jobId", id, "attemptsMade", attempts)
  after_finishing(q)
end

-- Puts an active job back, ahead of the others of its priority.
local function requeue(q, id, priority)
  if priority > 0 then
    call("ZADD", q .. "prioritized", format("%d", priority * PRIORITY_STEP), id)
  else
    call("RPUSH", waiting_list(q), id)
  end
  deactivate(q, id)
  notify(q, "XADD", q .. "events", "*", "event", "waiting", "jobId", id, "prev", "active")
  wake_a_worker(q)
end

-- `released` is a field of our own. Without it, a renewal that arrived just after the release
-- would take this for a lease that had run out, and take the job again.
function ops.release(q, id, lease, stalls)
  store_stalls(q, id, stalls)
  call("HSET", q .. id, "released", lease)
  requeue(q, id, tonumber(call("HGET", q .. id, "priority")) or 0)
  trim_events(q)
end

-- Jobs that are due in the same millisecond keep their order, by the low part of the score.
function ops.delay(q, id, stalls, ms)
  local due, delayed = NOW + ms, q .. "delayed"
  local lowest, highest = due * DELAY_STEP, (due + 1) * DELAY_STEP - 1
  local last = call("ZREVRANGEBYSCORE", delayed, format("%d", highest), format("%d", lowest),
                    "WITHSCORES", "LIMIT", 0, 1)[2]
  call("ZADD", delayed, format("%d", last and math.min(last + 1, highest) or lowest), id)
  store_stalls(q, id, stalls)
  call("HSET", q .. id, "delay", format("%d", ms))
  deactivate(q, id)
  notify(q, "XADD", q .. "events", "*", "event", "delayed", "jobId", id, "delay", format("%d", due))
  notify(q, "ZADD", q .. "marker", format("%d", next_due(q)), "1")
  trim_events(q)
end
