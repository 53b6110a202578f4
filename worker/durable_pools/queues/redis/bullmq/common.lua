-- What the operations on a BullMQ queue share.
--
-- These files leave the keys as BullMQ 5's own scripts would, and tests/interop/test_bullmq_oracle.py
-- holds them to that. The difference is that they do each write once for a whole batch where they can.
-- Flows, deduplication and repeatable jobs are left out, since the engines use none of them.

local PRIORITY_BAND = {{bullmq.PRIORITY_BAND}}
local DELAY_SCALE = {{bullmq.DELAY_SCALE}}
local NOTE_FIELD = "poolNote" -- a field of our own in a job's hash

local settings_cache = {}

-- A queue's settings, which are read once in each call. A setting that is absent is false or nil.
local function settings(q)
  local found = settings_cache[q]
  if not found then
    local paused, concurrency, rate, period, max_events = unpack(
      call("HMGET", q .. "meta", "paused", "concurrency", "max", "duration", "opts.maxLenEvents"))
    found = {paused = paused, concurrency = tonumber(concurrency), rate = tonumber(rate),
             period = period, max_events = max_events}
    settings_cache[q] = found
  end
  return found
end

-- How many more jobs may be active, under the queue's pause and its global concurrency.
local function room(q)
  local queue = settings(q)
  if queue.paused then return 0 end
  return queue.concurrency and queue.concurrency - call("LLEN", q .. "active") or math.huge
end

-- The list on which a job with no priority waits. To resume a paused queue, Node renames `paused`
-- to `wait`, so a job that had been put in `wait` meanwhile would be lost.
local function waiting_list(q)
  return q .. (settings(q).paused and "paused" or "wait")
end

local function next_priority_score(q, priority)
  return format("%d", priority * PRIORITY_BAND + call("INCR", q .. "pc") % PRIORITY_BAND)
end

-- For a write that only tells others what has happened: an event or a wake-up. It comes after a
-- job has moved, so an error is reported and the operation goes on.
local function notify(q, ...)
  local reply = redis.pcall(...)
  if type(reply) == "table" and reply.err then report(q, reply) end
end

-- Idle workers block on the marker.
local function wake_a_worker(q)
  if room(q) > 0 then notify(q, "ZADD", q .. "marker", "0", "0") end
end

local function trim_events(q)
  local queue = settings(q)
  if not queue.max_events then
    queue.max_events = "10000"
    notify(q, "HSET", q .. "meta", "opts.maxLenEvents", queue.max_events)
  end
  notify(q, "XTRIM", q .. "events", "MAXLEN", "~", queue.max_events)
end
