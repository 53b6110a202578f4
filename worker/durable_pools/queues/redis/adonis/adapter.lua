-- The adapter's formats. Versions 0.6 and 0.9 share them all but the lease token.

local BAND, USUAL_PRIORITY = 1e13, 5 -- a score is priority * BAND + time, and the lowest goes first

-- A score whose time is earlier than this is not a time. It is a place in the rounds of `fair_by`.
local EARLIEST_TIME, ROUND = 1e12, 4096

-- The adapter writes it after the payload, so it can be found without parsing that.
local function created_at(envelope)
  return tonumber(string.match(string.sub(envelope, -256), '"createdAt":%s*(%d+)[^{}]*}%s*$') or "")
end

-- Redis's parser refuses some valid JSON, such as half a surrogate pair.
local function parsed(text)
  local ok, value = pcall(cjson.decode, text)
  return ok and type(value) == "table" and value or {}
end

-- Queues the payloads, each in an envelope with the id in the same place. One command makes them
-- all pending, so either all are or none is.
local function push(q, ids, name, payloads, now, priority)
  local score = string.format("%d", (priority or USUAL_PRIORITY) * BAND + now)
  local middle = '","name":"' .. name .. '","payload":'
  local ending = ',"attempts":0,"createdAt":' .. now .. (priority and ',"priority":' .. priority or "") .. "}"
  local envelopes, scored = {}, {}
  for i = 1, #ids do
    local id = ids[i]
    envelopes[2 * i - 1], envelopes[2 * i] = id, '{"id":"' .. id .. middle .. payloads[i] .. ending
    scored[2 * i - 1], scored[2 * i] = score, id
  end
  redis.call("HSET", q .. "data", unpack(envelopes))
  local reply = redis.pcall("ZADD", q .. "pending", unpack(scored))
  if type(reply) == "table" then
    redis.call("HDEL", q .. "data", unpack(ids))
    error(reply, 0)
  end
end

-- An engine that has stopped reading beats has no use for more.
local function takes_beats(q)
  return redis.call("ZCARD", q .. "pending") < 10000
end

-- Our claims say how long they last. A Node worker's do not, so it gets its own default: two
-- minutes on 0.9, and thirty without a token, since the engine's early releases never renew.
local function has_run_out(claim, now, peer_ms)
  local usual = claim.leaseToken and 120000 or 1800000
  local lasts = tonumber(claim.leaseMs) or (peer_ms > 0 and peer_ms or usual)
  return (tonumber(claim.acquiredAt) or 0) + lasts < now
end
