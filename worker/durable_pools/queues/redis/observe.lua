-- Reads many queues in one call, with the transport's `look(q, ahead_ms, peer_lease_ms)`.
--
-- ARGV has the fields of Python's Query for each queue. Each queue's reply is one of:
--   a number   It holds nothing, and this many jobs were ever added (-1 if that is not counted).
--   a string   Why it cannot be read.
--   a list     added, waiting, active, delayed, due, upcoming, oldest, paused, and then each holder
--              of active jobs with its count. The holder "" has the jobs whose leases have run out.

local QUERY_FIELDS = 3

local replies = {}
for at = 1, #ARGV, QUERY_FIELDS do
  local ok, reply = pcall(look, unpack(ARGV, at, at + QUERY_FIELDS - 1))
  replies[#replies + 1] = ok and reply or string.sub(error_text(reply), 1, MAX_TEXT_BYTES)
end
return replies
