-- Rounds on a queue of the adapter. They take the start of each band of `pending`, whose scores
-- would otherwise stand for times before 2001.

fair.set, fair.from, fair.to, fair.round = "pending", 0, EARLIEST_TIME, ROUND
fair.envelope_field = "payload"

function fair.first_band(q)
  local score = first_score(q .. "pending", "-inf", "+inf")
  return score and score - score % BAND
end

function fair.unsorted(q, band, most)
  return call("ZRANGEBYSCORE", q .. "pending", band + fair.to, before(band + BAND), "LIMIT", "0", most)
end

function fair.read(q, id)
  return not call("HGET", q .. "metadata", id) and data_in(q .. "data", id)
end

function fair.sorted() end

local take_by_age = take

function take(q, most)
  if not FAIR_BY[q] then return take_by_age(q, most) end
  local from, to = sort(q)
  if from then take_between(q, from, to, most) end
  return has_more(q)
end
