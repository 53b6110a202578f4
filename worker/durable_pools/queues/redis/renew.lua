-- Extends leases.
--
-- ARGV after the header: the number of jobs, then for each: queue, id, lease, receipt, stalls.
-- If a call that claims jobs is still waiting for its reply, there follow the start of that call's
-- lease tokens and the queues that it asked. Whatever it has claimed is extended too.
-- Returns {time, an outcome for each job, errors}.

local function renew(queue, id, lease, receipt, stalls)
  local lost = ops.hold(queue, id, lease, receipt)
  if lost then return lost end
  ops.renew(queue, id, lease, stalls)
  if limits.renewed then limits.renewed(lease) end
  return "done"
end

local outcomes, at = {}, FIRST + 1
for i = 1, tonumber(ARGV[FIRST]) do
  local ok, outcome = pcall(renew, unpack(ARGV, at, at + 4))
  if not ok then report(ARGV[at], outcome) end
  outcomes[i], at = ok and outcome or "refused", at + 5
end

local function renew_unseen(queue, prefix)
  for id, lease in pairs(ops.leases(queue)) do
    if string.sub(lease, 1, #prefix) == prefix then ops.renew(queue, id, lease, "0") end
  end
end

-- A broken queue is reported by the call that is claiming from it.
for i = at + 1, #ARGV do pcall(renew_unseen, ARGV[i], ARGV[at]) end
return {NOW, outcomes, errors}
