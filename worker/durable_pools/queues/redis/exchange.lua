-- Sends messages, settles jobs and then claims more, all atomically.
--
-- ARGV after the header has three sections, each of which starts with a number:
--   how many groups of messages, then for each: queue, kind, count, and that many payloads
--   how many groups of settlements, then for each: action, the jobs' queue, the queue and kind of
--     their messages (or "" and ""), count, and for each job: id, lease, receipt, note, payload.
--     The note is a failure's reason, or else the job's count of stalls. A delay has its length in
--     the place of a payload.
--   the most jobs to claim in all, then for each queue: its name, and the most to claim from it
--
-- Returns {time, unsettled, jobs, empty, errors, unsorted}, and then what `limits.after_claims` does.
-- `unsettled` has the number of each settlement that was not carried out, and then why. `empty` has
-- each queue with no more to give, and then the time at which it next will have, or 0.

local SEND_REPLY_MS = "600000" -- for which the results of `durable-pools send` wait for it
local MOST_AT_ONCE = 500 -- jobs in one claim, whose commands must fit Lua's stack

local function send(queue, kind, payloads)
  if kind ~= "trial" then return ops.add(queue, kind, payloads) end
  call("RPUSH", queue, unpack(payloads))
  redis.pcall("PEXPIRE", queue, SEND_REPLY_MS)
end

local at = FIRST + 1
for _ = 1, tonumber(ARGV[FIRST]) do
  local last = at + 2 + ARGV[at + 2]
  local ok, problem = pcall(send, ARGV[at], ARGV[at + 1], {unpack(ARGV, at + 3, last)})
  if not ok then report(ARGV[at], problem) end
  at = last + 1
end

local unsettled, settlements, any_refused = {}, 0, false

local function leave_unsettled(number, why)
  unsettled[#unsettled + 1] = number
  unsettled[#unsettled + 1] = why
  any_refused = any_refused or why == "refused"
end

-- `first` is where the group's first job starts in ARGV.
local function settle(action, queue, target, kind, first, count)
  local ours, ids, payloads, held, seen = {}, {}, {}, 0, {}
  for i = 1, count do
    local job = first + (i - 1) * 5
    local lease = ARGV[job + 1]
    local ok, lost = pcall(ops.hold, queue, ARGV[job], lease, ARGV[job + 2])
    if not ok then
      report(queue, lost)
      leave_unsettled(settlements + i, "refused")
    elseif lost or seen[lease] then
      leave_unsettled(settlements + i, lost or "gone")
    else
      held, seen[lease] = held + 1, true
      ours[held], ids[held], payloads[held] = i, ARGV[job], ARGV[job + 4]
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

  -- The messages are out. To refuse a settlement from here on would have its message sent twice.
  if action == "complete" then
    local ok, problem = pcall(ops.complete, queue, ids)
    if not ok then report(queue, problem) end
    return
  end
  for n, i in ipairs(ours) do
    local job = first + (i - 1) * 5
    local ok, problem
    if action == "fail" then
      ok, problem = pcall(ops.fail, queue, ids[n], ARGV[job + 3])
    elseif action == "delay" then
      ok, problem = pcall(ops.delay, queue, ids[n], ARGV[job + 3], tonumber(payloads[n]))
    else
      ok, problem = pcall(ops.release, queue, ids[n], ARGV[job + 1], ARGV[job + 3])
    end
    if not ok then report(queue, problem) end
  end
end

at = at + 1
for _ = 1, tonumber(ARGV[at - 1]) do
  local count = tonumber(ARGV[at + 4])
  settle(ARGV[at], ARGV[at + 1], ARGV[at + 2], ARGV[at + 3], at + 5, count)
  at, settlements = at + 5 + count * 5, settlements + count
end

if limits.before_claims then limits.before_claims() end

-- A refused settlement still holds its slot, so claim nothing in this call.
local limit = any_refused and 0 or tonumber(ARGV[at])
local empty, asking = {}, {}

local function mark_empty(queue, due)
  empty[#empty + 1] = queue
  empty[#empty + 1] = due or 0
end

for i = at + 1, #ARGV, 2 do
  local queue, count = ARGV[i], tonumber(ARGV[i + 1])
  if count > 0 then
    asking[#asking + 1] = {queue = queue, left = count}
  else
    local ok, answer = pcall(ops.has_jobs, queue)
    if not ok then report(queue, answer) end
    if not (ok and answer) then mark_empty(queue) end
  end
end

-- Each round gives the queues equal shares, so that a full one cannot use up the limit of the rest.
while #asking > 0 and claimed < limit do
  local share, again = math.max(math.floor((limit - claimed) / #asking), 1), {}
  for _, request in ipairs(asking) do
    if claimed < limit and claimed_bytes < CLAIM_BYTES then
      local before = claimed
      local ok, is_empty, due = pcall(ops.claim, request.queue, math.min(share, request.left, MOST_AT_ONCE))
      request.left = request.left - (claimed - before)
      if not ok then
        report(request.queue, is_empty)
        mark_empty(request.queue)
      elseif is_empty then
        mark_empty(request.queue, due)
      elseif request.left > 0 and claimed > before then
        again[#again + 1] = request
      end
    end
  end
  asking = again
end

local reply = {NOW, unsettled, jobs, empty, errors, unsorted}
if limits.after_claims then reply[7], reply[8] = limits.after_claims() end
return reply
