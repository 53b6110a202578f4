-- Adds jobs.
--
-- ARGV after the header, for each batch: queue, kind, priority (or ""), count, and that many
-- payloads. Returns {time, errors}.

local BATCH_FIELDS = 4 -- before the payloads

local at = FIRST
while at <= #ARGV do
  local queue, kind, priority, count = unpack(ARGV, at, at + BATCH_FIELDS - 1)
  local first = at + BATCH_FIELDS
  at = first + count
  transport.add(queue, kind, {unpack(ARGV, first, at - 1)}, tonumber(priority))
end
return {NOW, errors}
