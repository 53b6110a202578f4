-- Sorts a queue's waiting jobs into rounds, in each of which a key has at most one job.
--
-- Both transports keep jobs in a sorted set, with a band of scores for each priority. Sorting gives
-- a job a new score within its band, so any worker can still claim it. A part of each band is set
-- aside for this, and so a job's score also says whether it has been sorted:
--
--   | jobs that were handed back | round | round | round | ...
--
-- The first round that has jobs is closed, or a stream of new keys could keep it going for ever.
-- A job joins the round after that one, or the round after its key's last job if that is later.
--
-- The last of ARGV is JSON, with the path of each queue that has one. It is taken off here.

local FAIR_BY = cjson.decode(table.remove(ARGV))

-- What a transport's fairness.lua provides. A band is known by its lowest score.
--   set                       the name of the sorted set, after the queue's
--   from, to                  the part of a band that is set aside, counted from the band's start
--   round                     how much of it one round takes
--   envelope_field            see key_of
--   first_band(q)             the most urgent band that has jobs, if any has
--   unsorted(q, band, most)   ids, oldest first
--   read(q, id)               a job's data from `data_in`, or false if it has been claimed before
--   sorted(q, band, count)    called once that many of the oldest have their new scores
local fair = {}

local RETURNED = 2 ^ 20 -- scores that are kept for jobs that were handed back
local PLACES = 2 ^ 20 -- in a round, for new keys in their order of arrival
local MOST_FORGOTTEN = 300

-- One call sorts only so much, however long the backlog or large the jobs. The costs are roughly
-- microseconds of Redis's time.
local allowance, JOB_COST, TOKEN_COST, BYTE_COST = 2000, 6, 0.3, 0.0015
local MOST_READ_BYTES = 4 * 1024 * 1024 -- a larger job is not read, and so has no key
local may_measure -- a user that was made by hand may have no right to HSTRLEN

local function data_in(key, field)
  if may_measure == nil then may_measure = redis.acl_check_cmd("HSTRLEN", key, field) end
  if may_measure and call("HSTRLEN", key, field) > MOST_READ_BYTES then return "" end
  return call("HGET", key, field) or ""
end

local function before(score) return format("(%d", score) end

local function first_score(key, from, to)
  return tonumber(call("ZRANGEBYSCORE", key, from, to, "WITHSCORES", "LIMIT", "0", "1")[2])
end

-- `last-rounds` has, for each key, the score at which its last job's round starts. This drops the
-- keys whose rounds have come, and returns whether any such key is left.
local function forget_rounds(q, up_to)
  local keys = call("ZRANGEBYSCORE", q .. "last-rounds", "-inf", up_to, "LIMIT", "0", MOST_FORGOTTEN)
  if #keys > 0 then call("ZREM", q .. "last-rounds", unpack(keys)) end
  allowance = allowance - #keys
  return #keys == MOST_FORGOTTEN
end

-- Puts jobs at the very front of the band, in their order, as a queue with no rounds would.
local function put_first(q, band, ids)
  local from, scored = band + fair.from, {}
  local front = first_score(q .. fair.set, from, before(from + RETURNED)) or from + RETURNED
  for i, id in ipairs(ids) do scored[2 * i - 1], scored[2 * i] = math.max(front - 1 - #ids + i, from), id end
  call("ZADD", q .. fair.set, unpack(scored))
end

-- Sorts the oldest of a band's new jobs. `closed` is where the closed round starts.
-- Returns whether another call could sort more.
local function sort_slice(q, band, closed)
  local ids = fair.unsorted(q, band, math.ceil(allowance / JOB_COST) + 1)
  if #ids == 0 then return false end
  local set, last_rounds, path, open = q .. fair.set, q .. "last-rounds", FAIR_BY[q], closed + fair.round
  local place = call("ZCOUNT", set, open, before(open + fair.round))
  local band_name, last_round, scored, returned = format("%d:", band), {}, {}, {}
  local count, is_band_full = 0, false

  while count < #ids and allowance > 0 do
    local id = ids[count + 1]
    local is_job, data = pcall(fair.read, q, id)
    allowance = allowance - JOB_COST
    if not (is_job and data) then -- the claim deals with a key that is not a job's
      returned[#returned + 1] = id
    else
      local key, tokens_passed = key_of(data, fair.envelope_field, path)
      key, allowance = band_name .. key, allowance - tokens_passed * TOKEN_COST - #data * BYTE_COST
      -- Adding nothing reads a score. Workers on adonis-queue have no right to ZSCORE.
      local last = last_round[key] or tonumber(call("ZADD", last_rounds, "INCR", "0", key))
      local score = math.max(last, closed) + fair.round
      -- It takes weeks of unbroken backlog to use up a band. Once it drains, the rounds start again.
      is_band_full = score + fair.round > band + fair.to
      if is_band_full then break end
      last_round[key] = score
      if score == open then
        -- Within the round's first half, so that rounding a large score cannot reach the next.
        score, place = score + math.min(place, PLACES - 1) / PLACES * fair.round / 2, place + 1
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
  fair.sorted(q, band, count)
  return count < #ids and not is_band_full
end

-- Does a slice of the sorting of the most urgent band. Returns the range of that band's sorted
-- jobs, or nothing if the queue is empty.
local function sort(q)
  local band = fair.first_band(q)
  if not band then return end
  local start, stop = band + fair.from + RETURNED, before(band + fair.to)
  local is_unfinished = true
  if allowance > 0 then
    local first = first_score(q .. fair.set, start, stop)
    local closed = first and first - (first - start) % fair.round or start - fair.round
    -- With no job left in them, the rounds start again, but not until every key has been forgotten.
    local is_forgetting = forget_rounds(q, first and closed or stop) and not first
    is_unfinished = is_forgetting or allowance <= 0 or sort_slice(q, band, closed)
  end
  if is_unfinished then unsorted[#unsorted + 1] = q end
  return band + fair.from, stop
end

-- For after a claim. An empty queue keeps none of its keys.
local function has_more(q)
  if fair.first_band(q) then return true end
  if allowance <= 0 or forget_rounds(q, "+inf") then
    if call("ZCARD", q .. "last-rounds") > 0 then unsorted[#unsorted + 1] = q end
  end
  return false
end
