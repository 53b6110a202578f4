-- The operations on a queue of the adapter. adapter.lua comes before this text.

local ops = {}
local DAY_MS, MOST_AT_ONCE = 86400000, 100
local now = tonumber(NOW)
local instance, call_number = string.match(LEASE_PREFIX, "^([^:]*):.*:(%d+)%.$")
local id_start, ids_made = nil, 0

-- A UUID. Jobs of one millisecond leave in the order of their ids, so ours count upwards.
local function new_id()
  if not id_start then
    local hex = redis.sha1hex(string.match(LEASE_PREFIX, "^.*:"))
    id_start = string.format("%s-%s-4%s-8%s-%08x", hex:sub(1, 8), hex:sub(9, 12), hex:sub(13, 15),
                             hex:sub(16, 18), call_number % 2 ^ 32)
  end
  ids_made = ids_made + 1
  return id_start .. string.format("%04x", ids_made)
end

function ops.add(q, kind, payload, priority)
  if kind == "heartbeat" and not takes_beats(q) then return end
  local rank = priority and math.min(math.max(math.floor(USUAL_PRIORITY - priority + 0.5), 1), 10)
  push(q, new_id(), kind, payload, NOW, rank)
end

local function counts(q, id)
  local text = call("HGET", q .. "metadata", id)
  local metadata = text and parsed(text) or {}
  return tonumber(metadata.attempts) or 0, tonumber(metadata.stalledCount) or 0
end

local function set_counts(q, id, attempts, stalls)
  call("HSET", q .. "metadata", id, cjson.encode({attempts = attempts, stalledCount = stalls}))
end

local function enqueue(q, id, time)
  local data = call("HGET", q .. "data", id)
  if not data then return end
  local envelope = parsed(data)
  local priority = tonumber(envelope.priority) or USUAL_PRIORITY
  call("ZADD", q .. "pending", priority * BAND + (time or tonumber(envelope.createdAt) or now), id)
end

local function lease_to_us(q, id, lease)
  call("HSET", q .. "active", id, cjson.encode(
    {workerId = instance, acquiredAt = now, leaseToken = lease, leaseMs = LEASE_MS}))
end

local function take(q, id, lease, data, enqueued)
  local attempts, stalls = counts(q, id)
  lease_to_us(q, id, lease)
  return {id = id, data = data, receipt = attempts .. " " .. stalls, enqueued = enqueued,
          stalls = stalls,
          doomed = stalls > MAX_STALLS and "stalled more than " .. MAX_STALLS .. " times" or nil}
end

-- Returns when the next delayed job falls due.
local function promote(q)
  local delayed = call("ZRANGEBYSCORE", q .. "delayed", "-inf", "+inf", "WITHSCORES",
                       "LIMIT", 0, MOST_AT_ONCE)
  for i = 1, #delayed, 2 do
    local due = tonumber(delayed[i + 1])
    if due > now then return math.min(due, now + DAY_MS) end
    enqueue(q, delayed[i], math.max(due, 0))
    call("ZREM", q .. "delayed", delayed[i])
  end
end

function ops.has_jobs(q)
  promote(q)
  return call("ZCARD", q .. "pending") > 0
end

local next_due = {}

function ops.claim(q, lease, taken)
  if taken == 0 then next_due[q] = promote(q) end
  for _ = 1, MOST_AT_ONCE do
    local first = call("ZRANGEBYSCORE", q .. "pending", "-inf", "+inf", "WITHSCORES", "LIMIT", 0, 1)
    local id = first[1]
    if not id then break end
    -- It leaves `pending` last, so that an error cannot leave it nowhere.
    local data = call("HGET", q .. "data", id)
    local job = data and take(q, id, lease, data, first[2] % BAND)
    call("ZREM", q .. "pending", id)
    if job then return job end
  end
  return nil, next_due[q]
end

-- Returns nothing if the lease is ours, and otherwise why not. A job that is back in `pending` is
-- taken again if its counts show that nobody has claimed it since.
function ops.hold(q, id, lease, receipt)
  local claim = call("HGET", q .. "active", id)
  if claim then return parsed(claim).leaseToken ~= lease and "taken" or nil end
  local attempts_then, stalls_then = string.match(receipt, "(%S+) (%S+)")
  local attempts, stalls = counts(q, id)
  if attempts ~= tonumber(attempts_then) or stalls > stalls_then + 1 then
    return call("HGET", q .. "data", id) and "taken" or "gone"
  end
  if call("ZREM", q .. "pending", id) == 0 then return "gone" end
  set_counts(q, id, attempts, tonumber(stalls_then))
  lease_to_us(q, id, lease)
end

function ops.renew(q, id, lease, stalls)
  lease_to_us(q, id, lease)
  -- The stalls that a worker counted itself are stored, so that they outlive it.
  if tonumber(stalls) > 0 then set_counts(q, id, (counts(q, id)), tonumber(stalls)) end
end

function ops.complete(q, id)
  call("HDEL", q .. "active", id)
  call("HDEL", q .. "data", id)
  call("HDEL", q .. "metadata", id)
end

-- The adapter keeps no failed jobs, so the key is our own.
function ops.fail(q, id, _, reason)
  local kept = q .. "dead:" .. id
  call("HSET", kept, "data", call("HGET", q .. "data", id) or "", "reason", reason)
  ops.complete(q, id)
  call("PEXPIRE", kept, DAY_MS)
end

local function requeue(q, id, attempts, stalls)
  enqueue(q, id)
  set_counts(q, id, attempts, stalls)
  call("HDEL", q .. "active", id)
end

function ops.release(q, id, _, own_count)
  local attempts, stalls = counts(q, id)
  requeue(q, id, attempts + 1, tonumber(own_count) or stalls)
end

function ops.strand(q, id)
  local attempts, stalls = counts(q, id)
  requeue(q, id, attempts, stalls + 1)
end

-- A job that has stalled too often stays active, under our lease, to be failed with a result.
-- In `pending`, a Node worker could take it, and on 0.6 its next sweep would drop it unreported.
function ops.sweep(q)
  local active, requeued = call("HGETALL", q .. "active"), 0
  for i = 1, #active, 2 do
    local id = active[i]
    if has_run_out(parsed(active[i + 1]), now, PEER_MS) then
      local attempts, stalls = counts(q, id)
      local data = call("HGET", q .. "data", id)
      if not data then
        ops.complete(q, id)
      elseif stalls < MAX_STALLS then
        requeue(q, id, attempts, stalls + 1)
        requeued = requeued + 1
      elseif claimed < MOST_AT_ONCE then
        set_counts(q, id, attempts, stalls + 1)
        hand_over(q, next_lease(), take(q, id, next_lease(), data, now))
      end
    end
  end
  return requeued
end

function ops.leases(q)
  local active, leases = call("HGETALL", q .. "active"), {}
  for i = 1, #active, 2 do
    local token = parsed(active[i + 1]).leaseToken
    leases[active[i]] = type(token) == "string" and token or nil
  end
  return leases
end
