-- Claims jobs from a queue of the adapter. A lease is the job's entry in the hash `active`.

local DAY_MS, MOST_PROMOTED = 86400000, 100

-- How often a job has been handed back, and how often it has stalled.
local function counts(q, id)
  local text = call("HGET", q .. "metadata", id)
  local metadata = text and parsed(text) or {}
  return tonumber(metadata.attempts) or 0, tonumber(metadata.stalledCount) or 0
end

local function set_counts(q, id, attempts, stalls)
  call("HSET", q .. "metadata", id, cjson.encode({attempts = attempts, stalledCount = stalls}))
end

-- With no time, the job goes back to where its creation put it.
local function enqueue(q, id, time)
  local data = call("HGET", q .. "data", id)
  if not data then return end
  local envelope = parsed(data)
  local priority = tonumber(envelope.priority) or USUAL_PRIORITY
  call("ZADD", q .. "pending", priority * BAND + (time or tonumber(envelope.createdAt) or NOW), id)
end

local claim_start

-- An entry of `active`. The token is last, where `hold` looks for it.
local function claim_record(lease)
  claim_start = claim_start or '{"workerId":' .. cjson.encode(string.match(LEASE_PREFIX, "^[^:]*"))
    .. ',"acquiredAt":' .. NOW_TEXT .. ',"leaseMs":' .. LEASE_MS .. ',"leaseToken":'
  return claim_start .. cjson.encode(lease) .. "}"
end

-- The receipt has the job's counts as they were at the claim.
local function hand_over_counted(q, id, lease, data, enqueued, attempts, stalls)
  local receipt = attempts + stalls == 0 and "0 0" or attempts .. " " .. stalls
  local doomed = stalls > MAX_STALLS and "stalled more than " .. MAX_STALLS .. " times"
  hand_over(q, id, lease, receipt, data, enqueued, stalls, doomed)
end

-- Queues the delayed jobs that are due. Returns when the next of the others is.
local function promote(q)
  local delayed = call("ZRANGEBYSCORE", q .. "delayed", "-inf", "+inf", "WITHSCORES",
                       "LIMIT", 0, MOST_PROMOTED)
  for i = 1, #delayed, 2 do
    local due = tonumber(delayed[i + 1])
    if due > NOW then return math.min(due, NOW + DAY_MS) end
    enqueue(q, delayed[i], math.max(due, 0))
    call("ZREM", q .. "delayed", delayed[i])
  end
  return #delayed == 2 * MOST_PROMOTED and NOW
end

function ops.has_jobs(q)
  promote(q)
  return call("ZCARD", q .. "pending") > 0
end

-- Takes up to `most` of the jobs in a range of scores. Returns whether any are left there.
local function take_between(q, from, to, most)
  -- One more than is needed, which saves the worker a call that would find nothing.
  local found = call("ZRANGEBYSCORE", q .. "pending", from, to, "WITHSCORES", "LIMIT", 0, most + 1)
  if #found == 0 then return false end

  local any_counts, all_data = call("HLEN", q .. "metadata") > 0, q .. "data"
  local ids, claims, n = {}, {}, 0
  for i = 1, math.min(#found / 2, most) do
    local id = found[2 * i - 1]
    local data = call("HGET", all_data, id)
    if data then -- as the adapter does, drop an id that has none
      local lease, attempts, stalls = next_lease(), 0, 0
      if any_counts then attempts, stalls = counts(q, id) end
      local enqueued = found[2 * i] % BAND
      if enqueued < EARLIEST_TIME then enqueued = created_at(data) or NOW end
      hand_over_counted(q, id, lease, data, enqueued, attempts, stalls)
      claims[n + 1], claims[n + 2], n = id, claim_record(lease), n + 2
    end
    ids[i] = id
    if claimed_bytes >= CLAIM_BYTES then break end
  end
  if n > 0 then call("HSET", q .. "active", unpack(claims)) end
  call("ZREM", q .. "pending", unpack(ids))
  return #ids < #found / 2
end

-- fairness.lua replaces this.
local function take(q, most) return take_between(q, "-inf", "+inf", most) end

local next_due = {}

function ops.claim(q, most)
  if next_due[q] == nil then
    -- Jobs are handed over before they are moved, so a hash that cannot take them is found out first.
    call("HLEN", q .. "active")
    next_due[q] = promote(q)
  end
  return not take(q, most), next_due[q]
end
