-- Sorts a queue's waiting jobs into rounds. It is a translation of queues/fairness.py, which
-- explains the model.
--
-- Both transports keep jobs in a sorted set, with a band of scores for each priority. A part of each
-- band is set aside for the rounds, so a job's score also says whether it has been sorted:
--
--   | jobs that were claimed before | round | round | round | ...
--
-- The sorted set `last-rounds` has, for each key, the score at which its last job's round starts.

fairness.paths = cjson.decode(FAIR_BY_JSON)

-- The hooks that each transport's fairness.lua fills in. A band is known by its lowest score.
--   set                       The name of the sorted set, after the queue's name.
--   from, to                  The part of a band that is set aside, counted from the band's start.
--   round                     How many scores one round takes.
--   envelope_field            See `key_of`.
--   first_band(q)             The most urgent band that has jobs, if any has.
--   unsorted(q, band, most)   The ids of the band's unsorted jobs, oldest first.
--   read(q, id)               A job's data from `data_in`, or false if it has been claimed before.
--   sorted(q, band, count)    Called once that many of the oldest have their new scores.
local backlog = {}

local RETURNED_SCORES = 2 ^ 20 -- set aside for jobs that were claimed before
local PLACES = 2 ^ 20 -- in the open round, where new keys keep their order of arrival
local MAX_FORGOTTEN = 300 -- keys in one command

-- One call does a bounded amount of sorting, however long the backlog or large the jobs. The costs
-- are roughly microseconds of Redis's time.
local budget = 2000
local JOB_COST, MARK_COST, BYTE_COST = 6, 0.3, 0.0015 -- key.lua says what a mark is

-- A job that is too large is not read, and so has no key.
local function data_in(key, field)
  if call("HSTRLEN", key, field) > {{fairness.MAX_READ_BYTES}} then return "" end
  return call("HGET", key, field) or ""
end

-- The end of a range of scores that leaves out `score` itself.
local function below(score) return format("(%d", score) end

local function first_score(key, from, to)
  return tonumber(call("ZRANGEBYSCORE", key, from, to, "WITHSCORES", "LIMIT", "0", "1")[2])
end

-- Removes the keys whose last rounds start at `up_to` or earlier. Returns whether more may be left.
local function forget_rounds(q, up_to)
  local keys = call("ZRANGEBYSCORE", q .. "last-rounds", "-inf", up_to, "LIMIT", "0", MAX_FORGOTTEN)
  if #keys > 0 then call("ZREM", q .. "last-rounds", unpack(keys)) end
  budget = budget - #keys
  return #keys == MAX_FORGOTTEN
end

-- Puts jobs at the very front of the band, in their order, as they would be without `fair_by`.
local function put_first(q, band, ids)
  local from, scored = band + backlog.from, {}
  local front = first_score(q .. backlog.set, from, below(from + RETURNED_SCORES)) or from + RETURNED_SCORES
  for i, id in ipairs(ids) do
    scored[2 * i - 1], scored[2 * i] = math.max(front - 1 - #ids + i, from), id
  end
  call("ZADD", q .. backlog.set, unpack(scored))
end

-- Sorts the oldest of a band's new jobs. `closed` is where the closed round starts.
-- Returns whether another call could sort more.
local function sort_slice(q, band, closed)
  local ids = backlog.unsorted(q, band, math.ceil(budget / JOB_COST) + 1)
  if #ids == 0 then return false end
  local set, last_rounds, path = q .. backlog.set, q .. "last-rounds", fairness.paths[q]
  local open = closed + backlog.round
  local place = call("ZCOUNT", set, open, below(open + backlog.round))
  local band_name, last_round, scored, returned = format("%d:", band), {}, {}, {}
  local count, is_band_full = 0, false

  while count < #ids and budget > 0 do
    local id = ids[count + 1]
    local is_job, data = pcall(backlog.read, q, id)
    budget = budget - JOB_COST
    if not (is_job and data) then -- if its key is not a job's, the claim will deal with it
      returned[#returned + 1] = id
    else
      local key, marks_passed = key_of(data, backlog.envelope_field, path)
      key = band_name .. key
      budget = budget - marks_passed * MARK_COST - #data * BYTE_COST
      local last = last_round[key] or tonumber(call("ZSCORE", last_rounds, key)) or 0
      local score = math.max(last, closed) + backlog.round
      -- It takes weeks of unbroken backlog to use up a band. Once it drains, the rounds start again.
      is_band_full = score + backlog.round > band + backlog.to
      if is_band_full then break end
      last_round[key] = score
      if score == open then
        -- Only the round's first half is used, so that a rounded score never lands in the next.
        score = score + math.min(place, PLACES - 1) / PLACES * backlog.round / 2
        place = place + 1
      end
      scored[#scored + 1] = score
      scored[#scored + 1] = id
    end
    count = count + 1
  end

  local by_key = {}
  for key, score in pairs(last_round) do
    by_key[#by_key + 1] = score
    by_key[#by_key + 1] = key
  end
  if #by_key > 0 then call("ZADD", last_rounds, unpack(by_key)) end
  if #scored > 0 then call("ZADD", set, unpack(scored)) end
  if #returned > 0 then put_first(q, band, returned) end
  backlog.sorted(q, band, count)
  return count < #ids and not is_band_full
end

-- Sorts a slice of the most urgent band. Returns the range of scores of that band's sorted jobs, or
-- nothing if the queue is empty.
local function sort(q)
  local band = backlog.first_band(q)
  if not band then return end
  local from, stop = band + backlog.from + RETURNED_SCORES, below(band + backlog.to)
  local is_unfinished = true
  if budget > 0 then
    local first = first_score(q .. backlog.set, from, stop)
    local closed = first and first - (first - from) % backlog.round or from - backlog.round
    -- If no round has a job, the rounds start again from the first, once every key is forgotten.
    local is_forgetting = forget_rounds(q, first and closed or stop) and not first
    is_unfinished = is_forgetting or budget <= 0 or sort_slice(q, band, closed)
  end
  if is_unfinished then table.insert(fairness.unsorted, q) end
  return band + backlog.from, stop
end

-- Called after a claim. If the queue is now empty, it also forgets the queue's keys.
local function has_jobs_left(q)
  if backlog.first_band(q) then return true end
  if budget <= 0 or forget_rounds(q, "+inf") then
    if call("ZCARD", q .. "last-rounds") > 0 then table.insert(fairness.unsorted, q) end
  end
  return false
end
