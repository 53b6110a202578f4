-- The operations on a BullMQ queue. BullMQ's own scripts come before this text, each wrapped as a
-- function of (KEYS, ARGV).

local ops = {}
local DAY = 86400

local function cached(make)
  local cache = {}
  return function(key)
    cache[key] = cache[key] or make(key)
    return cache[key]
  end
end

local claim_keys = cached(function(q)
  return {q .. "wait", q .. "active", q .. "prioritized", q .. "events", q .. "stalled",
          q .. "limiter", q .. "delayed", q .. "paused", q .. "meta", q .. "pc", q .. "marker"}
end)

local add_keys = cached(function(q)
  return {q .. "wait", q .. "paused", q .. "meta", q .. "id", q .. "completed", q .. "delayed",
          q .. "active", q .. "events", q .. "marker"}
end)

-- Retry options belong to the job, so the engine's handling of results depends on ours.
local job_options = cached(function(kind)
  if kind == "result" then
    return {removeOnComplete = true, removeOnFail = {age = DAY}, attempts = 5,
            backoff = {type = "exponential", delay = 500}}
  end
  -- A failed task is kept, so that the failure bridge can read its ids.
  return {removeOnComplete = true, removeOnFail = kind ~= "task" or {age = DAY}, attempts = 0}
end)

local function add_prioritized(q, kind, payload, priority)
  local options = {priority = math.min(math.max(math.floor(2 ^ 20 - priority + 0.5), 1), 2 ^ 21 - 1)}
  for name, value in pairs(job_options(kind)) do options[name] = value end
  addPrioritizedJob({q .. "marker", q .. "meta", q .. "id", q .. "prioritized", q .. "delayed",
                     q .. "completed", q .. "active", q .. "events", q .. "pc"},
                    {{q, "", kind, NOW}, payload, options})
end

function ops.add(q, kind, payload, priority)
  if priority then return add_prioritized(q, kind, payload, priority) end
  local keys = add_keys(q)
  local ok, problem = pcall(addStandardJob, keys,
                            {{q, "", kind, NOW}, payload, job_options(kind)})
  -- The script can fail after the job is queued, and then it must not be added again.
  if not ok and call("LINDEX", keys[1], 0) ~= (call("GET", keys[4]) or "") then error(problem, 0) end
end

function ops.has_jobs(q)
  return call("LLEN", q .. "wait") + call("ZCARD", q .. "prioritized") > 0
end

function ops.claim(q, lease, taken)
  local keys = claim_keys(q)
  local reply = moveToActive(keys, {q, NOW, {token = lease, lockDuration = LEASE_MS}})
  local fields, id, limited_ms, due = reply[1], reply[2], reply[3], reply[4]
  if fields == 0 then
    if limited_ms > 0 then return nil, NOW + limited_ms end
    -- Each claim leaves a marker, in case there are more jobs. There are not.
    if taken > 0 then call("ZREM", keys[11], "0") end
    return nil, due
  end
  local job = {}
  for i = 1, #fields, 2 do job[fields[i]] = fields[i + 1] end
  return {
    id = id,
    data = job.data or "",
    receipt = job.ats .. " " .. job.processedOn .. " " .. (job.timestamp or ""),
    enqueued = tonumber(job.timestamp) or tonumber(NOW),
    stalls = tonumber(job.stc) or 0,
    doomed = job.defa,
  }
end

-- Returns nothing if the lease is ours, and otherwise why not. An expired lease is taken again if
-- nobody has claimed the job since: it may still be active, a sweep may have requeued it, or
-- Redis may have lost our claim in a restart or a failover.
function ops.hold(q, id, lease, receipt)
  local key = q .. id
  local holder = call("GET", key .. ":lock")
  if holder == lease then return end
  local starts, started, created = string.match(receipt, "(%d+) (%d+) (.*)")
  local job = call("HMGET", key, "ats", "processedOn", "timestamp", "finishedOn")
  if job[3] ~= created or job[4] then return "gone" end
  local unclaimed = (job[1] == starts and job[2] == started) or tonumber(job[1] or 0) < tonumber(starts)
  if holder or not unclaimed then return "taken" end
  if not call("LPOS", q .. "active", id) then
    if call("LREM", q .. "wait", -1, id) + call("ZREM", q .. "prioritized", id) == 0 then
      return "gone"
    end
    call("LPUSH", q .. "active", id)
  end
  call("HSET", key, "ats", starts, "processedOn", started)
  call("SET", key .. ":lock", lease, "PX", LEASE_MS)
end

-- The stalls that a worker counted itself are stored, so that they outlive it.
local function note_stalls(q, id, stalls)
  if (tonumber(stalls) or 0) > 0 then call("HSET", q .. id, "stc", stalls) end
end

function ops.renew(q, id, lease, stalls)
  extendLock({q .. id .. ":lock", q .. "stalled"}, {lease, LEASE_MS, id})
  note_stalls(q, id, stalls)
end

local function finish(q, id, lease, state, field, value, keep)
  local k = claim_keys(q)
  local keys = {k[1], k[2], k[3], k[4], k[5], k[6], k[7], k[8], k[9], k[10],
                q .. state, q .. id, q .. "metrics:" .. state, k[11]}
  local options = {token = lease, keepJobs = keep, attempts = 0, maxMetricsSize = ""}
  local code = moveToFinished(keys, {id, NOW, field, value, state, "0", q, options, ""})
  if code ~= 0 then error("BullMQ could not finish job " .. id .. ": code " .. code, 0) end
end

-- No return value is stored: BullMQ would copy it into the event stream.
function ops.complete(q, id, lease)
  finish(q, id, lease, "completed", "returnvalue", "null", {count = 0})
end

function ops.fail(q, id, lease, reason)
  finish(q, id, lease, "failed", "failedReason", reason, {age = DAY})
end

function ops.release(q, id, lease, stalls)
  note_stalls(q, id, stalls)
  moveJobFromActiveToWait(
    {q .. "active", q .. "wait", q .. "stalled", q .. "paused", q .. "meta", q .. "limiter",
     q .. "prioritized", q .. "marker", q .. "events"},
    {id, lease, q .. id})
  call("ZADD", q .. "marker", 0, "0") -- that script wakes nobody for a prioritised job
end

function ops.sweep(q, interval_ms, first_queue)
  local permit = first_queue .. "sweep:" .. string.match(LEASE_PREFIX, "^.*:")
  if call("LLEN", q .. "active") == 0 or call("EXISTS", permit) == 0 then return 0 end
  return #moveStalledJobsToWait(
    {q .. "stalled", q .. "wait", q .. "active", q .. "stalled-check", q .. "meta", q .. "paused",
     q .. "marker", q .. "events", q .. "repeat"},
    {MAX_STALLS, q, NOW, interval_ms})
end

function ops.leases(q)
  local leases = {}
  for _, id in ipairs(call("LRANGE", q .. "active", 0, -1)) do
    leases[id] = call("GET", q .. id .. ":lock") or nil
  end
  return leases
end

-- What a sweep would do to the job once its lease had run out.
function ops.strand(q, id, lease)
  if call("HINCRBY", q .. id, "stc", 1) > MAX_STALLS then
    call("HSET", q .. id, "defa", "job stalled more than allowable limit")
  end
  ops.release(q, id, lease)
end
