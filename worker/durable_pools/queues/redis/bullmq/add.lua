-- Adds jobs to a BullMQ queue.

-- A job's options by its kind, as JSON that lacks its closing brace. They decide how often the engine
-- retries a job that it fails to handle, as it does while its own database is away. Without
-- `stackTraceLimit`, BullMQ would store the stack of every attempt.
local KEPT_IF_FAILED = '{"removeOnComplete":true,"removeOnFail":{"age":86400},'
local ANSWER_OPTIONS = '{"removeOnComplete":true,"removeOnFail":{"age":86400},"stackTraceLimit":1,"attempts":{{jobs.ANSWER_ATTEMPTS}},"backoff":{"type":"fixed","delay":{{jobs.ANSWER_RETRY_MS}}}'

local function options_of(kind)
  if kind == "result" or kind == "decision" then return ANSWER_OPTIONS end
  if kind == "task" then return KEPT_IF_FAILED .. '"attempts":0' end
  if kind == "startRun" then
    -- The start of an unknown workflow fails every time, so the pauses double. They add up to 36 hours.
    return KEPT_IF_FAILED .. '"stackTraceLimit":1,"attempts":19,"backoff":{"type":"exponential","delay":500}'
  end
  return '{"removeOnComplete":true,"removeOnFail":true,"attempts":0'
end

local MIDDLE_RANK, LAST_RANK = 2 ^ 20, 2 ^ 21 - 1 -- of BullMQ's priorities

-- One command queues all of the jobs, so either all are queued or none is.
local function store_and_queue(q, kind, payloads, ids, keys, rank)
  local options = options_of(kind)
  options = rank and options .. ',"priority":' .. rank .. "}" or options .. "}"
  for i = 1, #ids do
    call("HSET", keys[i], "name", kind, "data", payloads[i], "opts", options,
         "timestamp", NOW_TEXT, "delay", "0", "priority", rank or "0")
  end
  if not rank then return call("LPUSH", waiting_list(q), unpack(ids)) end
  local scored = {}
  for i, id in ipairs(ids) do scored[2 * i - 1], scored[2 * i] = next_priority_score(q, rank), id end
  call("ZADD", q .. "prioritized", unpack(scored))
end

function transport.add(q, kind, payloads, priority)
  -- For the engine a higher priority is more urgent, and for BullMQ a lower one is.
  local rank = priority and format("%d", math.min(math.max(MIDDLE_RANK - priority + 0.5, 1), LAST_RANK))
  local count = #payloads
  local last_taken = call("INCRBY", q .. "id", count) - count
  local ids, keys = {}, {}
  for i = 1, count do
    local id = format("%d", last_taken + i)
    ids[i], keys[i] = id, q .. id
  end

  -- If the queue's keys are broken, fail now. A pool's user could not remove what it had stored.
  if not settings(q).paused then call("LLEN", q .. "wait") end
  local ok, problem = pcall(store_and_queue, q, kind, payloads, ids, keys, rank)
  if not ok then
    if redis.acl_check_cmd("DEL", keys[1]) then redis.pcall("DEL", unpack(keys)) end
    error(problem, 0)
  end

  local events = q .. "events"
  for i = 1, count do
    notify(q, "XADD", events, "*", "event", "added", "jobId", ids[i], "name", kind)
    notify(q, "XADD", events, "*", "event", "waiting", "jobId", ids[i])
  end
  trim_events(q)
  ok, problem = pcall(wake_a_worker, q)
  if not ok then report(q, problem) end
end
