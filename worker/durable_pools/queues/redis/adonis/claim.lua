-- Claims jobs from a queue of the adapter. A lease is the job's entry in the hash `active`.

local MAX_PROMOTED = 100 -- delayed jobs in one call
local MAX_DUE_IN_MS = 86400000 -- a later time is not reported, since a score can be infinite

-- How often a job has been handed back, how often it has stalled, and its note or nil.
local function counts(q, id)
  local text = call("HGET", q .. "metadata", id)
  local metadata = text and parsed(text) or {}
  local note = type(metadata.poolNote) == "string" and metadata.poolNote or nil
  return tonumber(metadata.attempts) or 0, tonumber(metadata.stalledCount) or 0, note
end

local function set_counts(q, id, attempts, stalls, note)
  call("HSET", q .. "metadata", id, cjson.encode({attempts = attempts, stalledCount = stalls, poolNote = note}))
end

-- Makes a job pending, as if it had been queued at `time`. With no time, it keeps its first place.
local function enqueue(q, id, time)
  local data = call("HGET", q .. "data", id)
  if not data then return end
  local envelope = parsed(data)
  local priority = tonumber(envelope.priority) or DEFAULT_PRIORITY
  call("ZADD", q .. "pending", priority * PRIORITY_BAND + (time or tonumber(envelope.createdAt) or NOW), id)
end

local INSTANCE_PATTERN = {{lease_tokens.INSTANCE_LUA_PATTERN}}
local claim_start -- the part of `claim_record` that is the same for every job

-- An entry of `active`. The token is last, where `hold` looks for it.
local function claim_record(lease)
  claim_start = claim_start or '{"workerId":' .. cjson.encode(string.match(LEASE_PREFIX, INSTANCE_PATTERN))
    .. ',"acquiredAt":' .. NOW_TEXT .. ',"leaseMs":' .. LEASE_MS .. ',"leaseToken":'
  return claim_start .. cjson.encode(lease) .. "}"
end

-- The receipt has the job's counts as they were at the claim.
local function hand_over_counted(q, id, lease, data, enqueued, attempts, stalls, note)
  local receipt = attempts + stalls == 0 and "0 0" or attempts .. " " .. stalls
  local doomed = stalls > MAX_STALLS and "stalled more than " .. MAX_STALLS .. " times"
  hand_over(q, id, lease, receipt, data, enqueued, stalls, doomed, note)
end

-- Queues the delayed jobs that are due. One with a note has had its turn, and keeps its place.
-- Returns when the next of the others is.
local function promote(q)
  local delayed = call("ZRANGEBYSCORE", q .. "delayed", "-inf", "+inf", "WITHSCORES",
                       "LIMIT", 0, MAX_PROMOTED)
  for i = 1, #delayed, 2 do
    local id, due = delayed[i], tonumber(delayed[i + 1])
    if due > NOW then return math.min(due, NOW + MAX_DUE_IN_MS) end
    local _, _, note = counts(q, id)
    enqueue(q, id, not note and math.max(due, 0))
    call("ZREM", q .. "delayed", id)
  end
  return #delayed == 2 * MAX_PROMOTED and NOW
end

function transport.has_jobs(q)
  promote(q)
  return call("ZCARD", q .. "pending") > 0
end

-- Takes up to `most` of the jobs in a range of scores. Returns whether any are left there.
local function take_between(q, from, to, most)
  -- It reads one more than is needed, which saves the worker a call that would find nothing.
  local found = call("ZRANGEBYSCORE", q .. "pending", from, to, "WITHSCORES", "LIMIT", 0, most + 1)
  if #found == 0 then return false end

  local any_counts, all_data = call("HLEN", q .. "metadata") > 0, q .. "data"
  local ids, claims, n = {}, {}, 0
  for i = 1, math.min(#found / 2, most) do
    local id, score = found[2 * i - 1], found[2 * i]
    local data = call("HGET", all_data, id)
    if data then -- an id with no data is dropped, as the adapter would drop it
      local lease, attempts, stalls, note = lease_after(claimed), 0, 0, nil
      if any_counts then attempts, stalls, note = counts(q, id) end
      local enqueued = score % PRIORITY_BAND
      if enqueued < EARLIEST_TIME_MS then enqueued = created_at(data) or NOW end
      hand_over_counted(q, id, lease, data, enqueued, attempts, stalls, note)
      claims[n + 1], claims[n + 2], n = id, claim_record(lease), n + 2
    end
    ids[i] = id
    if claimed_bytes >= MAX_CLAIM_BYTES then break end
  end
  if n > 0 then call("HSET", q .. "active", unpack(claims)) end
  call("ZREM", q .. "pending", unpack(ids))
  return #ids < #found / 2
end

local function take_oldest(q, most) return take_between(q, "-inf", "+inf", most) end

local next_due = {}

function transport.claim(q, most)
  if next_due[q] == nil then
    -- Jobs are handed over before they are moved to `active`. If that key is broken, fail now.
    call("HLEN", q .. "active")
    next_due[q] = promote(q)
  end
  local take = fairness.paths[q] and fairness.take or take_oldest
  return not take(q, most), next_due[q]
end
