-- Requeues the jobs whose leases have run out.
--
-- ARGV after the header: a deadline, the interval between sweeps, and then the queues. After the
-- deadline it does nothing: see `max_sweep_delay_ms` in options.py.
--
-- Returns {time, errors, the number requeued, the jobs that the caller must now fail}.

local deadline, interval_ms = tonumber(ARGV[FIRST]), ARGV[FIRST + 1]
local FIRST_QUEUE = FIRST + 2
local requeued = 0

if NOW <= deadline then
  for i = FIRST_QUEUE, #ARGV do
    local ok, result = pcall(transport.sweep, ARGV[i], interval_ms)
    if ok then requeued = requeued + result else report(ARGV[i], result) end
  end
end
return {NOW, errors, requeued, jobs}
