-- Fills in the hooks of fairness/rounds.lua for BullMQ's queues. The rounds use the upper half of
-- each band of `prioritized`, which BullMQ's own counter does not reach. Jobs with no priority come
-- before all others, so they move from `wait` to the band of priority 0, which BullMQ leaves empty.

backlog.set = "prioritized"
backlog.from = PRIORITY_BAND / 2
backlog.to = PRIORITY_BAND
backlog.round = 1

function backlog.first_band(q)
  if call("LLEN", q .. "wait") > 0 then return 0 end
  local score = first_score(q .. "prioritized", "-inf", "+inf")
  return score and score - score % PRIORITY_BAND
end

function backlog.unsorted(q, band, most)
  if band == 0 then return oldest_waiting(q, most) end
  local to = below(band + backlog.from)
  return call("ZRANGEBYSCORE", q .. "prioritized", band, to, "LIMIT", "0", most)
end

function backlog.read(q, id)
  local key = q .. id
  return not call("HGET", key, "ats") and data_in(key, "data")
end

function backlog.sorted(q, band, count)
  if band == 0 then call("LTRIM", q .. "wait", "0", -count - 1) end
end

function fairness.take(q, most)
  local from, to = sort(q)
  local ids = from and call("ZRANGEBYSCORE", q .. "prioritized", from, to, "LIMIT", "0", most) or {}
  local taken = start_prioritized(q, ids, #ids)
  if has_jobs_left(q) then return taken, true end
  call("DEL", q .. "pc")
  return taken, false
end
