-- Adds jobs to a BullMQ queue.

-- A job's options, as JSON that lacks its closing brace. Retries are an option of the job, so how
-- the engine treats a result depends on these. A failed task is kept so that its ids can be read.
local RESULT_OPTIONS = '{"removeOnComplete":true,"removeOnFail":{"age":86400},"attempts":5,"backoff":{"type":"exponential","delay":500}'
local TASK_OPTIONS = '{"removeOnComplete":true,"removeOnFail":{"age":86400},"attempts":0'
local OTHER_OPTIONS = '{"removeOnComplete":true,"removeOnFail":true,"attempts":0'

-- One command queues all of the jobs, so either all are queued or none is.
local function store_and_queue(q, kind, payloads, ids, keys, rank)
  local options = kind == "result" and RESULT_OPTIONS or kind == "task" and TASK_OPTIONS or OTHER_OPTIONS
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

function ops.add(q, kind, payloads, priority)
  -- For the engine a higher priority is more urgent, and for BullMQ a lower one is.
  local rank = priority and format("%d", math.min(math.max(2 ^ 20 - priority + 0.5, 1), 2 ^ 21 - 1))
  local count, first = #payloads, call("INCR", q .. "id")
  local ids, keys = {}, {}
  for i = 1, count do
    local id = format("%d", first + i - 1)
    ids[i], keys[i] = id, q .. id
  end
  if count > 1 then call("SET", q .. "id", ids[count]) end -- a worker has no right to INCRBY

  settings(q) -- if they cannot be read, that must be found out before anything is queued
  local ok, problem = pcall(store_and_queue, q, kind, payloads, ids, keys, rank)
  if not ok then
    redis.pcall("DEL", unpack(keys))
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
