-- Puts messages on the registrations queue. Some engines never read it, so each message replaces its
-- sender's last, and the messages of senders that are long gone are removed.
--
-- ARGV: the queue, the time, and then for each message: the id of the one that it replaces, its own
-- id, and its payload.

local q, now = ARGV[1], ARGV[2]
local FIRST_MESSAGE, MESSAGE_FIELDS = 3, 3
local OUR_ID_PREFIX = {{adonis.REGISTRATION_ID_PREFIX}}
local STALE_MS = {{worker_keys.HEARTBEAT_TTL_SECONDS}} * 1000

local function retract(id)
  if redis.call("ZREM", q .. "pending", id) == 1 then redis.call("HDEL", q .. "data", id) end
end

local stale = DEFAULT_PRIORITY * PRIORITY_BAND + now - STALE_MS
for _, id in ipairs(redis.call("ZRANGEBYSCORE", q .. "pending", "-inf", stale, "LIMIT", 0, 100)) do
  if string.sub(id, 1, #OUR_ID_PREFIX) == OUR_ID_PREFIX then retract(id) end
end
for at = FIRST_MESSAGE, #ARGV, MESSAGE_FIELDS do
  local replaced_id, id, payload = unpack(ARGV, at, at + MESSAGE_FIELDS - 1)
  retract(replaced_id)
  push(q, {id}, "inboxRegistration", {payload}, now)
end
