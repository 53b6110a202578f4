-- Goes on with the sorting that an earlier call left unfinished.
--
-- ARGV after the header: the queues. Returns {time, the queues that are still unsorted}.

-- A broken queue is reported by the next claim from it.
for i = FIRST, #ARGV do
  pcall(function() return sort(ARGV[i]) or has_more(ARGV[i]) end)
end
return {NOW, unsorted}
