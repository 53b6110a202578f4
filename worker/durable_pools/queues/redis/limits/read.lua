-- Reads limits, as state.lua stores them. clock.lua comes before this.
-- ARGV: the caller's time, the most bytes of a state, then each limit's scope and name.
-- Returns the time and, for each limit, why it cannot be read or else {running, starting, state}.

local NOW = server_time(tonumber(ARGV[1]), "")

local function read(scope, name)
  local state = scope .. "state:" .. name
  if redis.call("STRLEN", state) > tonumber(ARGV[2]) then error("its state is too large", 0) end
  return {
    redis.call("ZCOUNT", scope .. "running:" .. name, NOW, "+inf"),
    redis.call("ZCOUNT", scope .. "starting:" .. name, NOW, "+inf"),
    redis.call("GET", state),
  }
end

local replies = {NOW}
for i = 3, #ARGV, 2 do
  local ok, reply = pcall(read, ARGV[i], ARGV[i + 1])
  replies[#replies + 1] = ok and reply or tostring(type(reply) == "table" and reply.err or reply)
end
return replies
