-- The calls of Backlog: see queues/backlog.py. ARGV is the call's name, and then its arguments.
--
-- A queue's record is a sorted set of run ids, each with the score of its Ending.

local RECORD, LOCK = "pool:ended", "pool:beating"
local RECORD_TTL_MS = {{backlog.RECORD_TTL_MS}}
local calls = {}

-- Gives a reply for each queue from ARGV[first] on, or false for one whose keys are broken. A denial
-- is raised, since it is no fault of the queue's.
local function for_each_queue(first, action)
  local replies = {}
  for at = first, #ARGV do
    local ok, reply = pcall(action, ARGV[at])
    if not (ok or string.find(error_text(reply), "WRONGTYPE")) then error(reply, 0) end
    replies[#replies + 1] = ok and reply or false
  end
  return replies
end

-- The numbers of endings and of starts, a score and a run for each ending, each started run, and the queues.
function calls.record()
  local FIRST_ENDING = 4
  local first_start = FIRST_ENDING + 2 * ARGV[2]
  local first_queue = first_start + ARGV[3]
  return for_each_queue(first_queue, function(q)
    if first_start < first_queue and call("EXISTS", q .. RECORD) == 1 then
      call("ZREM", q .. RECORD, unpack(ARGV, first_start, first_queue - 1))
    end
    if FIRST_ENDING < first_start and queue.has_jobs(q) then
      call("ZADD", q .. RECORD, "GT", unpack(ARGV, FIRST_ENDING, first_start - 1))
      call("PEXPIRE", q .. RECORD, RECORD_TTL_MS)
    end
  end)
end

-- The margin for clocks that differ, and the queues.
function calls.tidy()
  return for_each_queue(3, function(q)
    queue.forget_failed(q)
    local oldest, saw_all = NOW, true
    if queue.has_jobs(q) then oldest, saw_all = queue.oldest(q, {{backlog.AGE_SAMPLE}}) end
    local horizon = math.min(oldest, saw_all and NOW or NOW - {{backlog.UNSURE_AGE_MS}}) - ARGV[2]
    call("ZREMRANGEBYSCORE", q .. RECORD, "-inf", string.format("(%.0f", 2 * horizon))
    call("PEXPIRE", q .. RECORD, RECORD_TTL_MS)
    return horizon
  end)
end

-- The most jobs of each queue, and the queues.
function calls.take_turn()
  return for_each_queue(3, function(q)
    if queue.has_jobs(q) and call("SET", q .. LOCK, "1", "PX", {{backlog.BEAT_LOCK_MS}}, "NX") then
      return queue.waiting(q, tonumber(ARGV[2]), NOW - {{backlog.MIN_WAIT_FOR_BEAT_MS}})
    end
  end)
end

-- The queue, and the jobs' names.
function calls.starts()
  local starts = {}
  for at = 3, #ARGV do
    local ok, data = pcall(read_field, queue.place(ARGV[2], ARGV[at]))
    if not data then break end
    starts[#starts + 1] = ok and string.sub(data, 1, {{backlog.TASK_START_BYTES}}) or ""
  end
  return starts
end

-- The queue.
function calls.first()
  return for_each_queue(2, function(q)
    local name = queue.waiting(q, 1, math.huge)[1]
    return name and string.sub(read_field(queue.place(q, name)), 1, {{backlog.TASK_START_BYTES}})
  end)[1]
end

-- The channel or the queue, and what the transport's hook takes.
function calls.beat() queue.beat(ARGV[2], {unpack(ARGV, 3)}) end

return calls[ARGV[1]]()
