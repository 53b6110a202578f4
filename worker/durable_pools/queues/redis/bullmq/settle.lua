-- Checks, extends and ends the leases on a BullMQ queue's jobs. A lease is the job's lock key.

local FAILED_JOB_TTL_MS = {{jobs.FAILED_JOB_TTL_MS}}

-- A lease that has run out is taken again if nobody has claimed the job since. The job may still
-- be active, a sweep may have requeued it, or Redis may have lost our claim in a failover.
-- The receipt has the job's count of starts, and when it was started and created, as of our claim.
function transport.hold(q, id, lease, receipt)
  local holder = call("GET", q .. id .. ":lock")
  if holder == lease then return end

  local key = q .. id
  local starts, started, created = string.match(receipt, "(%d+) (%d+) (.*)")
  local starts_now, started_now, created_now, finished, released_lease = unpack(
    call("HMGET", key, "ats", "processedOn", "timestamp", "finishedOn", "released"))
  if created_now ~= created or finished or released_lease == lease then return "gone" end
  local is_unchanged = starts_now == starts and started_now == started
  local lost_our_claim = (tonumber(starts_now) or 0) < tonumber(starts)
  if holder or not (is_unchanged or lost_our_claim) then return "taken" end
  if not call("LPOS", q .. "active", id) then
    local removed = call("LREM", q .. "wait", -1, id) + call("LREM", q .. "paused", -1, id)
    if removed + call("ZREM", q .. "prioritized", id) == 0 then return "gone" end
    call("LPUSH", q .. "active", id)
  end
  call("HSET", key, "ats", starts, "processedOn", started)
  call("SET", key .. ":lock", lease, "PX", LEASE_MS)
end

-- A worker that gives a note may have found that a stall was not the job's fault. That also undoes
-- a sweep's verdict that the job has stalled too often.
local function store_record(q, id, record)
  if not record or record == "0" then return end
  local stalls, note = read_record(record)
  if not note then return call("HSET", q .. id, "stc", stalls) end
  call("HSET", q .. id, "stc", stalls, NOTE_FIELD, note)
  if tonumber(stalls) <= MAX_STALLS then call("HDEL", q .. id, "defa") end
end

function transport.renew(q, id, lease, record)
  call("SET", q .. id .. ":lock", lease, "PX", LEASE_MS)
  call("SREM", q .. "stalled", id)
  store_record(q, id, record)
end

local function after_finishing(q)
  trim_events(q)
  if call("EXISTS", q .. "wait", q .. "active", q .. "prioritized") == 0 then
    notify(q, "XADD", q .. "events", "*", "event", "drained")
  elseif settings(q).concurrency then
    wake_a_worker(q) -- one may have been refused a job because of the queue's concurrency
  end
end

-- No return value is stored: the engine reads the result, and BullMQ's events would keep a copy.
function transport.complete(q, ids)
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

function transport.fail(q, id, reason)
  local key, failed, events = q .. id, q .. "failed", q .. "events"
  deactivate(q, id)
  local attempts = call("HINCRBY", key, "atm", 1)
  call("HSET", key, "failedReason", reason, "finishedOn", NOW_TEXT)
  call("HDEL", key, "defa")
  call("PEXPIRE", key, FAILED_JOB_TTL_MS) -- so its input goes even if no worker ever runs again
  call("ZADD", failed, NOW_TEXT, id)
  for _, old in ipairs(call("ZRANGEBYSCORE", failed, "-inf", NOW - FAILED_JOB_TTL_MS, "LIMIT", 0, 1000)) do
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
    call("ZADD", q .. "prioritized", format("%d", priority * PRIORITY_BAND), id)
  else
    call("RPUSH", waiting_list(q), id)
  end
  deactivate(q, id)
  notify(q, "XADD", q .. "events", "*", "event", "waiting", "jobId", id, "prev", "active")
  wake_a_worker(q)
end

-- `released` is a field of our own. Without it, a renewal that arrived just after the release
-- would take this for a lease that had run out, and take the job again.
function transport.release(q, id, lease, record)
  store_record(q, id, record)
  call("HSET", q .. id, "released", lease)
  requeue(q, id, tonumber(call("HGET", q .. id, "priority")) or 0)
  trim_events(q)
end

-- Jobs that are due in the same millisecond keep their order, by the low part of the score.
function transport.delay(q, id, record, ms)
  local due, delayed = NOW + ms, q .. "delayed"
  local lowest, highest = due * DELAY_SCALE, (due + 1) * DELAY_SCALE - 1
  local _, last = unpack(call("ZREVRANGEBYSCORE", delayed, format("%d", highest), format("%d", lowest),
                              "WITHSCORES", "LIMIT", 0, 1))
  call("ZADD", delayed, format("%d", last and math.min(last + 1, highest) or lowest), id)
  store_record(q, id, record)
  call("HSET", q .. id, "delay", format("%d", ms))
  deactivate(q, id)
  notify(q, "XADD", q .. "events", "*", "event", "delayed", "jobId", id, "delay", format("%d", due))
  notify(q, "ZADD", q .. "marker", format("%d", next_due(q)), "1")
  trim_events(q)
end
