-- Claims jobs from a BullMQ queue: first those with no priority, oldest first, and then the rest.

local function next_due(q)
  local _, score = unpack(call("ZRANGE", q .. "delayed", "0", "0", "WITHSCORES"))
  return score and math.floor(score / DELAY_SCALE)
end

-- Queues the delayed jobs that are due. One with a note has had its turn, and goes to the front.
-- Returns when the next of the others is.
local function promote(q)
  local due = next_due(q)
  if not due or due > NOW then return due end
  local last_score = format("%d", (NOW + 1) * DELAY_SCALE - 1)
  for _, id in ipairs(call("ZRANGEBYSCORE", q .. "delayed", "-inf", last_score, "LIMIT", 0, 1000)) do
    local priority, note = unpack(call("HMGET", q .. id, "priority", NOTE_FIELD))
    priority = tonumber(priority) or 0
    if priority == 0 then
      call(note and "RPUSH" or "LPUSH", waiting_list(q), id)
    else
      local score = note and format("%d", priority * PRIORITY_BAND) or next_priority_score(q, priority)
      call("ZADD", q .. "prioritized", score, id)
    end
    call("ZREM", q .. "delayed", id)
    call("HSET", q .. id, "delay", "0")
    notify(q, "XADD", q .. "events", "*", "event", "waiting", "jobId", id, "prev", "delayed")
  end
  wake_a_worker(q)
  return next_due(q)
end

function transport.has_jobs(q)
  promote(q)
  return call("LLEN", q .. "wait") > 0 or call("ZCARD", q .. "prioritized") > 0
end

-- If BullMQ's own rate limiter allows no job now, returns when it next will.
local function throttled_until(q, rate)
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

-- Locks the jobs at the front of `ids` and hands them over, until the call has claimed
-- MAX_CLAIM_BYTES. Returns the ids that it has dealt with, which the caller moves to `active`.
local function start(q, ids, count)
  local queue, events, started = settings(q), q .. "events", {}
  for i = 1, count do
    local id = ids[i]
    local key = q .. id
    local job = redis.pcall("HMGET", key, "data", "timestamp", "ats", "stc", "defa", NOTE_FIELD)
    if job.err then
      report(q, job) -- The key does not hold a job. It gets no lock, so a sweep will remove its id.
    else
      local data, created, earlier_starts, stalls, doomed = job[1], job[2], job[3], job[4], job[5]
      local lease = lease_after(claimed)
      local starts = earlier_starts and format("%d", (tonumber(earlier_starts) or 0) + 1) or "1"
      if queue.rate then count_against_rate(q, queue.period) end
      call("SET", key .. ":lock", lease, "PX", LEASE_MS)
      call("HSET", key, "processedOn", NOW_TEXT, "ats", starts)
      notify(q, "XADD", events, "*", "event", "active", "jobId", id, "prev", "waiting")
      hand_over(q, id, lease, starts .. " " .. NOW_TEXT .. " " .. (created or ""), data or "",
                tonumber(created) or NOW, stalls and tonumber(stalls) or 0, doomed, job[6])
    end
    started[i] = id
    if claimed_bytes >= MAX_CLAIM_BYTES then break end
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

-- Each of the next three takes up to `most` jobs. It returns how many, and whether any are left. They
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

local function take_oldest(q, most)
  local taken, has_more = take_waiting(q, most)
  if has_more then return taken, true end
  local more_taken, any_left = take_prioritized(q, claimed_bytes < MAX_CLAIM_BYTES and most - taken or 0)
  return taken + more_taken, any_left
end

function transport.claim(q, most)
  local queue = settings(q)
  if queue.due == nil then
    -- Jobs are locked before they are moved to `active`. If that key is broken, fail now.
    call("LLEN", q .. "active")
    queue.due = promote(q) or false
  end
  if queue.rate then
    local allowed_at = throttled_until(q, queue.rate)
    if allowed_at then return true, allowed_at end
    most = 1 -- the rate limiter is checked again for each job
  end
  most = math.min(most, math.ceil(room(q)))
  if most <= 0 then return true end

  local take = fairness.paths[q] and fairness.take or take_oldest
  local taken, has_more = take(q, most)
  if has_more then
    wake_a_worker(q)
  elseif taken > 0 then
    notify(q, "ZREM", q .. "marker", "0") -- or an idle worker would wake to find nothing
  end
  return not has_more, queue.due
end
