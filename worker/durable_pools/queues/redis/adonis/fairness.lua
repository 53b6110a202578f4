-- Fills in the hooks of fairness/rounds.lua for the adapter's queues. The rounds use the start of
-- each band of `pending`, whose scores would otherwise stand for times before 2001.

backlog.set = "pending"
backlog.from = 0
backlog.to = EARLIEST_TIME_MS
backlog.round = SCORES_PER_ROUND
backlog.envelope_field = "payload"

function backlog.first_band(q)
  local score = first_score(q .. "pending", "-inf", "+inf")
  return score and score - score % PRIORITY_BAND
end

function backlog.unsorted(q, band, most)
  local from, to = band + backlog.to, below(band + PRIORITY_BAND)
  return call("ZRANGEBYSCORE", q .. "pending", from, to, "LIMIT", "0", most)
end

function backlog.read(q, id)
  return not call("HGET", q .. "metadata", id) and data_in(q .. "data", id)
end

function backlog.sorted() end

function fairness.take(q, most)
  local from, to = sort(q)
  if from then take_between(q, from, to, most) end
  return has_jobs_left(q)
end
