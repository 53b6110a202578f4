-- Searches one slice of one part of a queue: see queues/search.py.
--
-- ARGV is the queue, the part, the cursor, and the texts to look for. Returns {the next cursor or "",
-- the jobs found}. Each job is {id, start, when it was queued, place, when it is due, lease}.

return {parts[ARGV[2]](ARGV[3]) or "", found}
