-- Settles a batch of jobs and then claims more, atomically. A transport's operations.lua comes
-- before this text and defines `ops`.
--
-- ARGV after the header (see header.lua):
--   the number of orders, then for each: action, queue, id, lease, receipt, note,
--                                        message queue, message kind, message
--   the most jobs to claim in all, then for each queue: its name, the most jobs to claim from it
--
-- Returns {outcomes, jobs, empty queues, errors}; the last three are flat lists.

local BATCH_BYTES = 4 * 1024 * 1024 -- one call must not hold Redis, or our own memory, for long
local TRIAL_MS = 600000 -- for which the results of `durable-pools send` wait for it

local outcomes, empty, errors = {}, {}, {}

local function report(queue, problem)
  errors[#errors + 1] = explain(queue, problem)
end

local function carry_out(action, queue, id, lease, receipt, note, target, kind, message)
  if action ~= "send" then
    local lost = ops.hold(queue, id, lease, receipt)
    if lost then return lost end
  end
  if kind == "trial" then
    call("RPUSH", target, message)
    call("PEXPIRE", target, TRIAL_MS)
  elseif kind ~= "" then
    ops.add(target, kind, message)
  end
  if action ~= "send" then
    -- The message is out. Reporting a refusal now would have it sent twice.
    local ok, problem = pcall(ops[action], queue, id, lease, note)
    if not ok then report(queue, problem) end
  end
  return "done"
end

local at = FIRST + 1
local refused = false
for order = 1, tonumber(ARGV[FIRST]) do
  local ok, outcome = pcall(carry_out, unpack(ARGV, at, at + 8))
  if not ok then
    report(ARGV[at + 6] ~= "" and ARGV[at + 6] or ARGV[at + 1], outcome)
    refused = refused or ARGV[at] ~= "send"
    outcome = "refused"
  end
  outcomes[order] = outcome
  at = at + 9
end

-- The caller counted on those orders to free its slots.
local budget = refused and 0 or tonumber(ARGV[at])
local bytes = 0

local function mark_empty(want, due)
  empty[#empty + 1] = want.queue
  empty[#empty + 1] = due or 0
end

-- Returns whether the queue may have another job for us.
local function take(want)
  if want.count == 0 then
    if not ops.has_jobs(want.queue) then mark_empty(want) end
    return false
  end
  local lease = next_lease()
  local job, due = ops.claim(want.queue, lease, want.taken)
  if not job then
    mark_empty(want, due)
    return false
  end
  hand_over(want.queue, lease, job)
  bytes, want.taken = bytes + #job.data, want.taken + 1
  return want.taken < want.count
end

local wants = {}
for i = at + 1, #ARGV, 2 do
  wants[#wants + 1] = {queue = ARGV[i], count = tonumber(ARGV[i + 1]), taken = 0}
end

-- One job from each queue in turn, so that a full queue cannot use up the budget of the rest.
while #wants > 0 do
  local again = {}
  for _, want in ipairs(wants) do
    if want.count == 0 or (claimed < budget and bytes < BATCH_BYTES) then
      local ok, more = pcall(take, want)
      if not ok then
        report(want.queue, more)
        mark_empty(want)
      elseif more then
        again[#again + 1] = want
      end
    end
  end
  wants = again
end

return {outcomes, jobs, empty, errors}
