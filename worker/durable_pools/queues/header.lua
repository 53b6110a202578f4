#!lua flags=allow-oom
-- Without that flag a Redis at maxmemory refuses to renew or settle, and so can never drain.

local NOW, LEASE_MS, MAX_STALLS = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local LEASE_PREFIX = ARGV[4] -- unique to this call
local FIRST = 5 -- where the script's own arguments start
local call = redis.call

local function explain(queue, problem)
  return queue .. " " .. tostring(type(problem) == "table" and problem.err or problem)
end
