-- Adds jobs.
--
-- ARGV after the header, for each group of them: queue, kind, priority (or ""), count, and that
-- many payloads. Returns {time}.

local at = FIRST
while at <= #ARGV do
  local last = at + 3 + ARGV[at + 3]
  ops.add(ARGV[at], ARGV[at + 1], {unpack(ARGV, at + 4, last)}, tonumber(ARGV[at + 2]))
  at = last + 1
end
return {NOW}
