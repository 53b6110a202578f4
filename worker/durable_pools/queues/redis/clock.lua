-- Leases are judged by one clock, the server's, so that a worker whose own clock is wrong takes
-- nobody's jobs and loses none.

-- In milliseconds. `expected` is the caller's estimate, and `key` is one that may be written, or "".
local function server_time(expected, key)
  local is_command, allowed = pcall(redis.acl_check_cmd, "TIME")
  if is_command and allowed then
    local time = redis.call("TIME")
    return time[1] * 1000 + math.floor(time[2] / 1000)
  end
  if key == "" then return expected end

  -- A user that was made by hand may lack the right to TIME. But a key that is set to expire at
  -- some moment exists only if that moment is still to come, so the time can be searched for.
  local function has_passed(moment)
    redis.call("SET", key, "", "PXAT", string.format("%d", moment))
    return redis.call("DEL", key) == 0
  end
  local earliest, latest = expected - 100, expected + 100
  if has_passed(earliest) and not has_passed(latest) then return expected end
  earliest, latest = 1, 2 ^ 43
  while latest - earliest > 1 do
    local middle = math.floor((earliest + latest) / 2)
    if has_passed(middle) then earliest = middle else latest = middle end
  end
  return earliest
end
