-- The formats of the adapter's Redis keys. Its versions 0.6 and 0.9 differ only in the lease token.
-- queues/adonis.py explains the constants.

local PRIORITY_BAND = {{adonis.PRIORITY_BAND}}
local DEFAULT_PRIORITY = {{adonis.DEFAULT_PRIORITY}}
local EARLIEST_TIME_MS = {{adonis.EARLIEST_TIME_MS}}
local SCORES_PER_ROUND = {{adonis.SCORES_PER_ROUND}}

-- The adapter writes `createdAt` after the payload, so it can be found without parsing the payload.
local function created_at(envelope)
  return tonumber(string.match(string.sub(envelope, -256), '"createdAt":%s*(%d+)[^{}]*}%s*$') or "")
end

-- Gives an empty table for JSON that Redis's parser refuses, such as half a surrogate pair.
local function parsed(text)
  local ok, value = pcall(cjson.decode, text)
  return ok and type(value) == "table" and value or {}
end

-- Queues each payload in an envelope, under the id at the same index. One command makes them all
-- pending, so either all are queued or none is.
local function push(q, ids, name, payloads, now, priority)
  local score = string.format("%d", (priority or DEFAULT_PRIORITY) * PRIORITY_BAND + now)
  local middle = '","name":"' .. name .. '","payload":'
  local ending = ',"attempts":0,"createdAt":' .. now .. (priority and ',"priority":' .. priority or "") .. "}"
  local envelopes, scored = {}, {}
  for i = 1, #ids do
    local id = ids[i]
    envelopes[2 * i - 1], envelopes[2 * i] = id, '{"id":"' .. id .. middle .. payloads[i] .. ending
    scored[2 * i - 1], scored[2 * i] = score, id
  end
  -- If this key is broken, fail now. A pool's user could not remove what it had stored.
  redis.call("ZCARD", q .. "pending")
  redis.call("HSET", q .. "data", unpack(envelopes))
  redis.call("ZADD", q .. "pending", unpack(scored))
end

local function takes_beats(q)
  return redis.call("ZCARD", q .. "pending") < {{adonis.MAX_UNREAD_BEATS}}
end

-- Our claims say how long they last. A Node worker's claim lasts for `peer_lease_ms`, unless that is 0.
local function has_run_out(claim, now, peer_lease_ms)
  local default_ms = claim.leaseToken and {{adonis.PEER_LEASE_MS}} or {{adonis.UNRENEWED_PEER_LEASE_MS}}
  local lease_ms = tonumber(claim.leaseMs) or (peer_lease_ms > 0 and peer_lease_ms or default_ms)
  return (tonumber(claim.acquiredAt) or 0) + lease_ms < now
end
