-- Stores records of failures: see failures.py. It lacks the flag allow-oom, so a full Redis refuses it.
--
-- ARGV is the time to live, and then for each record: its index, its time, its name, its key, its data.

local RECORD_FIELDS = 5

for at = 2, #ARGV, RECORD_FIELDS do
  local index, time, name, key, data = unpack(ARGV, at, at + RECORD_FIELDS - 1)
  redis.call("ZADD", index, time, name)
  redis.call("PEXPIRE", index, ARGV[1])
  redis.call("SET", key, data, "PX", ARGV[1])
end
