-- Requeues the jobs whose leases have run out.
-- ARGV after the header: the interval between sweeps in ms, then the queues.
-- Returns {the number requeued, jobs that we must now fail, errors}.

local requeued, errors = 0, {}
for i = FIRST + 1, #ARGV do
  local ok, result = pcall(ops.sweep, ARGV[i], ARGV[FIRST], ARGV[FIRST + 1])
  if ok then
    requeued = requeued + result
  else
    errors[#errors + 1] = explain(ARGV[i], result)
  end
end
return {requeued, jobs, errors}
