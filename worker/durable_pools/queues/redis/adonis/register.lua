-- Puts messages on the registrations queue, which only some engines read. Each takes the place of
-- its sender's last, and those of senders that are long gone are cleared out.
-- ARGV: the queue, the time, what all of our ids start with, then for each message: the id of the
-- one that it replaces, its own id, and its payload.

local q, now, mark = ARGV[1], ARGV[2], ARGV[3]
local STALE_MS = 35000

local function retract(id)
  if redis.call("ZREM", q .. "pending", id) == 1 then redis.call("HDEL", q .. "data", id) end
end

local stale = USUAL_PRIORITY * BAND + now - STALE_MS
for _, id in ipairs(redis.call("ZRANGEBYSCORE", q .. "pending", "-inf", stale, "LIMIT", 0, 100)) do
  if string.sub(id, 1, #mark) == mark then retract(id) end
end
for i = 4, #ARGV, 3 do
  retract(ARGV[i])
  push(q, {ARGV[i + 1]}, "inboxRegistration", {ARGV[i + 2]}, now)
end
