-- Requeues the jobs whose leases have run out.
--
-- ARGV after the header: how late this call may be, the interval between sweeps, then the queues.
-- Returns {time, the number requeued, jobs that the caller must now fail, errors}.

local requeued = 0

-- A call that has waited out a frozen Redis would find every lease run out before its holder has
-- had the chance to renew it.
if NOW - EXPECTED_NOW <= tonumber(ARGV[FIRST]) then
  for i = FIRST + 2, #ARGV do
    local ok, result = pcall(ops.sweep, ARGV[i], ARGV[FIRST + 1])
    if ok then requeued = requeued + result else report(ARGV[i], result) end
  end
end
return {NOW, requeued, jobs, errors}
