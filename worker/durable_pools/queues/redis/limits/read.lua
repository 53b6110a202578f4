-- Reads limits, as state.lua stores them.
--
-- ARGV: the most bytes of a state, and then each limit's scope and name.
-- Returns the time, and then for each limit {running, starting, state} or why it cannot be read.

local MAX_STATE_BYTES = tonumber(ARGV[1])

local function read(scope, name)
  local state = scope .. "state:" .. name
  if call("STRLEN", state) > MAX_STATE_BYTES then error("its state is too large", 0) end
  return {
    call("ZCOUNT", scope .. "running:" .. name, NOW, "+inf"),
    call("ZCOUNT", scope .. "starting:" .. name, NOW, "+inf"),
    call("GET", state),
  }
end

local replies = {NOW}
for i = 2, #ARGV, 2 do
  local ok, reply = pcall(read, ARGV[i], ARGV[i + 1])
  replies[#replies + 1] = ok and reply or error_text(reply)
end
return replies
