-- What the operations on a BullMQ queue share.
--
-- These files leave the keys as BullMQ 5's own scripts would, and tests/interop/test_bullmq_oracle.py
-- holds them to that. They differ in doing each write once for a batch of jobs where they can.
-- Flows, deduplication and repeatable jobs are left out, since the engines use none of them.

local PRIORITY_STEP = 2 ^ 32 -- a prioritised job's score is its priority times this, plus a counter
local DELAY_STEP = 4096 -- a delayed job's score is the time at which it is due times this, and more

local settings_cache = {}

-- A queue's settings, read once in a call. One that is not set is false or nil.
local function settings(q)
  local found = settings_cache[q]
  if not found then
    local meta = call("HMGET", q .. "meta", "paused", "concurrency", "max", "duration",
                      "opts.maxLenEvents")
    found = {paused = meta[1], concurrency = tonumber(meta[2]), rate = tonumber(meta[3]),
             period = meta[4], max_events = meta[5]}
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

-- The list on which a job with no priority waits. To resume a queue, Node renames `paused` over
-- `wait`, and so loses whatever is in `wait`. A user made by hand may have no right to `paused`.
local function waiting_list(q)
  local is_paused = settings(q).paused and redis.acl_check_cmd("LPUSH", q .. "paused", "")
  return q .. (is_paused and "paused" or "wait")
end

local function next_priority_score(q, priority)
  return format("%d", priority * PRIORITY_STEP + call("INCR", q .. "pc") % PRIORITY_STEP)
end

-- For a write that only tells others what has happened: an event or a wake-up. It comes after a
-- job has moved, so an error in it is reported and must not stop the rest.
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
