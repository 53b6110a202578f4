-- The start of every script that judges leases, delays or limits.

local call = redis.call

-- In milliseconds. Only the server's clock is used, so a worker whose own clock is wrong takes
-- nobody's jobs and loses none of its own.
local NOW
do
  local seconds, microseconds = unpack(redis.call("TIME"))
  NOW = seconds * 1000 + math.floor(microseconds / 1000)
end

-- The message of an error that `pcall` has caught. Redis raises a table, and Lua raises a string.
local function error_text(problem)
  return tostring(type(problem) == "table" and problem.err or problem)
end
