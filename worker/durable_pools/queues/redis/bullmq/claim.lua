-- Claims jobs from a BullMQ queue: first those with no priority, oldest first, and then the rest.

local function next_due(q)
  local score = call("ZRANGE", q .. "delayed", "0", "0", "WITHSCORES")[2]
  return score and math.floor(score / DELAY_STEP)
end

-- Queues the delayed jobs that are due. Returns when the next of the others is.
local function promote(q)
  local due = next_due(q)
  if not due or due > NOW then return due end
  local last_score = format("%d", (NOW + 1) * DELAY_STEP - 1)
  for _, id in ipairs(call("ZRANGEBYSCORE", q .. "delayed", "-inf", last_score, "LIMIT", 0, 1000)) do
    local priority = tonumber(call("HGET", q .. id, "priority")) or 0
    if priority == 0 then
      call("LPUSH", waiting_list(q), id)
    else
      call("ZADD", q .. "prioritized", next_priority_score(q, priority), id)
    end
    call("ZREM", q .. "delayed", id)
    call("HSET", q .. id, "delay", "0")
    notify(q, "XADD", q .. "events", "*", "event", "waiting", "jobId", id, "prev", "delayed")
  end
  wake_a_worker(q)
  return next_due(q)
end

function ops.has_jobs(q)
  promote(q)
  return call("LLEN", q .. "wait") > 0 or call("ZCARD", q .. "prioritized") > 0
end

-- When the queue's rate limit lets a job start again, if it does not now.
local function limited_until(q, rate)
  local limiter = q .. "limiter"
  if (tonumber(call("GET", limiter)) or 0) < rate then return end
  local left = call("PTTL", limiter)
  if left > 0 then return NOW + left end
  if left == 0 then call("DEL", limiter) end
end

local function count_against_rate(q, period)
  if call("INCR", q .. "limiter") == 1 then
    call("PEXPIRE", q .. "limiter", format("%d", math.abs(period)))
  end
end

-- Locks the jobs at the front of `ids` and hands them over, until this call has enough bytes.
-- Returns the ids that it has dealt with, which the caller moves to `active`.
local function start(q, ids, count)
  local queue, events, started = settings(q), q .. "events", {}
  for i = 1, count do
    local id = ids[i]
    local key = q .. id
    local job = redis.pcall("HMGET", key, "data", "timestamp", "ats", "stc", "defa")
    if job.err then
      report(q, job) -- its key is not a job's. It gets no lock, and so a sweep will clear it away.
    else
      local lease, starts = next_lease(), job[3] and format("%d", (tonumber(job[3]) or 0) + 1) or "1"
      if queue.rate then count_against_rate(q, queue.period) end
      call("SET", key .. ":lock", lease, "PX", LEASE_MS)
      call("HSET", key, "processedOn", NOW_TEXT, "ats", starts)
      notify(q, "XADD", events, "*", "event", "active", "jobId", id, "prev", "waiting")
      hand_over(q, id, lease, starts .. " " .. NOW_TEXT .. " " .. (job[2] or ""), job[1] or "",
                tonumber(job[2]) or NOW, job[4] and tonumber(job[4]) or 0, job[5])
    end
    started[i] = id
    if claimed_bytes >= CLAIM_BYTES then break end
  end
  return started
end

local function oldest_waiting(q, most)
  local newest_first = call("LRANGE", q .. "wait", format("%d", -most), "-1")
  local found, ids = #newest_first, {}
  for i = 1, found do ids[i] = newest_first[found + 1 - i] end
  return ids
end

local function start_prioritized(q, ids, count)
  local started = start(q, ids, count)
  if #started > 0 then
    call("LPUSH", q .. "active", unpack(started))
    call("ZREM", q .. "prioritized", unpack(started))
  end
  return #started
end

-- Each of these three takes up to `most` jobs, and returns how many, and whether any are left. They
-- read one id more than they need, which saves the worker a call that would find nothing.
local function take_waiting(q, most)
  local ids = oldest_waiting(q, most + 1)
  local found = #ids
  if found == 0 then return 0, false end
  local started = start(q, ids, math.min(found, most))
  call("LPUSH", q .. "active", unpack(started))
  call("LTRIM", q .. "wait", "0", format("%d", -#started - 1))
  return #started, found > #started
end

local function take_prioritized(q, most)
  local ids = call("ZRANGE", q .. "prioritized", "0", format("%d", most))
  local taken = start_prioritized(q, ids, math.min(#ids, most))
  if #ids == taken then call("DEL", q .. "pc") end
  return taken, #ids > taken
end

-- fairness.lua replaces this one.
local function take(q, most)
  local taken, has_more = take_waiting(q, most)
  if has_more then return taken, true end
  local more_taken, any_left = take_prioritized(q, claimed_bytes < CLAIM_BYTES and most - taken or 0)
  return taken + more_taken, any_left
end

function ops.claim(q, most)
  local queue = settings(q)
  if queue.due == nil then
    -- Jobs are locked before they are moved, so a list that cannot take them is found out first.
    call("LLEN", q .. "active")
    queue.due = promote(q) or false
  end
  if queue.rate then
    local limited = limited_until(q, queue.rate)
    if limited then return true, limited end
    most = 1 -- the limit is checked again for each job
  end
  most = math.min(most, math.ceil(room(q)))
  if most <= 0 then return true end

  local taken, has_more = take(q, most)
  if has_more then
    wake_a_worker(q)
  elseif taken > 0 then
    notify(q, "ZREM", q .. "marker", "0") -- or an idle worker would wake to find nothing
  end
  return not has_more, queue.due
end
