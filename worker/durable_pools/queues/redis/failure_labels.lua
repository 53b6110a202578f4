-- Reads indexes of records of failures: see failures.py.
--
-- ARGV is the indexes. Returns the names in each. A tenant can write anything under its own keys,
-- so the reply is bounded, and an index that is not a sorted set counts as empty.

local MAX_NAME_BYTES = 64
local left, replies = 2 * {{failures.MAX_RECORDS}}, {}

for at, index in ipairs(ARGV) do
  local names = redis.pcall("ZRANGEBYSCORE", index, "-inf", "+inf", "LIMIT", 0, left)
  if names.err and not string.find(names.err, "WRONGTYPE") then return names end
  left, replies[at] = left - #names, {}
  for _, name in ipairs(names) do
    if #name <= MAX_NAME_BYTES then table.insert(replies[at], name) end
  end
end
return replies
