-- Sends messages, settles jobs and then claims more, all atomically.
--
-- ARGV after the header has three sections, each of which starts with a number:
--   1. The number of batches of messages. Each is: queue, kind, count, and that many payloads.
--   2. The number of batches of settlements. Each is: action, the jobs' queue, the queue and the
--      kind of their messages (or "" and ""), count, and that many settlements.
--   3. The most jobs to claim in all. Then each queue's name and the most to claim from it. A count
--      of 0 is a peek.
--
-- Returns {time, errors, unsettled, jobs, empty, unsorted, marked}, and then what
-- `limits.after_claims` returns.
--   unsettled   pairs of the number of a settlement that was not carried out, and the reason
--   empty       pairs of a queue that has no more to give, and when it next will, or 0
--   marked      the queues whose jobs may have checkpoints: see checkpoints.py

-- The arguments of one settlement, as offsets from its first.
local ID, LEASE, RECEIPT = 0, 1, 2
local DETAIL = 3 -- the reason of a failure, or else the job's record: see header.lua
local PAYLOAD = 4 -- the message, or else the length of a delay
local SETTLEMENT_FIELDS = 5

local MAX_JOBS_PER_CLAIM = 500 -- so that the arguments of one command fit on Lua's stack

local at = FIRST -- the next argument to read

-- Returns the next `count` arguments.
local function read(count)
  at = at + count
  return unpack(ARGV, at - count, at - 1)
end

local function send(queue, kind, payloads)
  if kind ~= "trial" then return transport.add(queue, kind, payloads) end
  -- The results of `durable-pools send` go on a plain list.
  call("RPUSH", queue, unpack(payloads))
  redis.pcall("PEXPIRE", queue, {{jobs.SEND_REPLY_TTL_MS}})
end

for _ = 1, tonumber(read(1)) do
  local queue, kind, count = read(3)
  local ok, problem = pcall(send, queue, kind, {read(tonumber(count))})
  if not ok then report(queue, problem) end
end

local unsettled, settlements, any_refused = {}, 0, false

local function leave_unsettled(number, why)
  unsettled[#unsettled + 1] = number
  unsettled[#unsettled + 1] = why
  any_refused = any_refused or why == "refused"
end

-- `first` is where the batch's first settlement starts in ARGV.
local function settle(action, queue, target, kind, first, count)
  local ours, ids, payloads, held, seen = {}, {}, {}, 0, {}
  for i = 1, count do
    local job = first + (i - 1) * SETTLEMENT_FIELDS
    local id, lease = ARGV[job + ID], ARGV[job + LEASE]
    local ok, lost = pcall(transport.hold, queue, id, lease, ARGV[job + RECEIPT])
    if not ok then
      report(queue, lost)
      leave_unsettled(settlements + i, "refused")
    elseif lost or seen[lease] then
      leave_unsettled(settlements + i, lost or "gone")
    else
      held, seen[lease] = held + 1, true
      ours[held], ids[held], payloads[held] = i, id, ARGV[job + PAYLOAD]
    end
  end
  if held == 0 then return end

  if kind ~= "" then
    local ok, problem = pcall(send, target, kind, payloads)
    if not ok then
      report(target, problem)
      for _, i in ipairs(ours) do leave_unsettled(settlements + i, "refused") end
      return
    end
  end

  -- The messages have been sent, so any error from here on is only reported. If a settlement were
  -- refused now, the worker would try it again, and its message would be sent twice.
  if action == "complete" then
    local ok, problem = pcall(transport.complete, queue, ids)
    if not ok then report(queue, problem) end
    return
  end
  for n, i in ipairs(ours) do
    local job = first + (i - 1) * SETTLEMENT_FIELDS
    local id, detail = ids[n], ARGV[job + DETAIL]
    local ok, problem
    if action == "fail" then
      ok, problem = pcall(transport.fail, queue, id, detail)
    elseif action == "delay" then
      ok, problem = pcall(transport.delay, queue, id, detail, tonumber(payloads[n]))
    else
      ok, problem = pcall(transport.release, queue, id, ARGV[job + LEASE], detail)
    end
    if not ok then report(queue, problem) end
  end
end

for _ = 1, tonumber(read(1)) do
  local action, queue, target, kind, count = read(5)
  count = tonumber(count)
  settle(action, queue, target, kind, at, count)
  at, settlements = at + count * SETTLEMENT_FIELDS, settlements + count
end

if limits.before_claims then limits.before_claims() end

local max_jobs = tonumber(read(1))
-- A job whose settlement was refused still holds its slot, so the worker has no room for more.
if any_refused then max_jobs = 0 end
local empty, asking = {}, {}

local function mark_empty(queue, due)
  empty[#empty + 1] = queue
  empty[#empty + 1] = due or 0
end

while at <= #ARGV do
  local queue, count = read(2)
  if count ~= "0" then
    asking[#asking + 1] = {queue = queue, left = tonumber(count)}
  else
    local ok, answer = pcall(transport.has_jobs, queue)
    if not ok then report(queue, answer) end
    if not (ok and answer) then mark_empty(queue) end
  end
end

-- Each pass gives the queues equal shares, so that a long queue cannot use up all of `max_jobs`.
local claim_from, gave_jobs = limits.claim or transport.claim, {}
while #asking > 0 and claimed < max_jobs do
  local share, again = math.max(math.floor((max_jobs - claimed) / #asking), 1), {}
  for _, request in ipairs(asking) do
    if claimed < max_jobs and claimed_bytes < MAX_CLAIM_BYTES then
      local claimed_before = claimed
      local most = math.min(share, request.left, MAX_JOBS_PER_CLAIM)
      local ok, is_empty, due = pcall(claim_from, request.queue, most)
      request.left = request.left - (claimed - claimed_before)
      if claimed > claimed_before then gave_jobs[request.queue] = true end
      if not ok then
        report(request.queue, is_empty) -- which is the error
        mark_empty(request.queue)
      elseif is_empty then
        mark_empty(request.queue, due)
      elseif request.left > 0 and claimed > claimed_before then
        again[#again + 1] = request
      end
    end
  end
  asking = again
end

local marked = {}
for queue in pairs(gave_jobs) do
  if redis.pcall("EXISTS", queue .. {{checkpoints.MARKER}}) == 1 then marked[#marked + 1] = queue end
end

if limits.after_claims then
  return {NOW, errors, unsettled, jobs, empty, fairness.unsorted, marked, limits.after_claims()}
end
return {NOW, errors, unsettled, jobs, empty, fairness.unsorted, marked}
