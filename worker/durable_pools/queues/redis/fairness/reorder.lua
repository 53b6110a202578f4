-- Continues the sorting that an earlier call left unfinished.
--
-- ARGV after the header: the queues. Returns {time, errors, the queues that are still unsorted}.

-- An error is ignored here, since the next claim reports a broken queue.
for i = FIRST, #ARGV do
  pcall(function() return sort(ARGV[i]) or has_jobs_left(ARGV[i]) end)
end
return {NOW, errors, fairness.unsorted}
