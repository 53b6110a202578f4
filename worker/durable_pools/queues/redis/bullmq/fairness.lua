-- Rounds on a BullMQ queue. They take the upper half of each band of `prioritized`, which BullMQ's
-- own counter does not reach. Jobs with no priority come before all others, so they move from `wait`
-- to the band of priority 0, which BullMQ leaves empty.

fair.set, fair.from, fair.to, fair.round = "prioritized", PRIORITY_STEP / 2, PRIORITY_STEP, 1

function fair.first_band(q)
  if call("LLEN", q .. "wait") > 0 then return 0 end
  local score = first_score(q .. "prioritized", "-inf", "+inf")
  return score and score - score % PRIORITY_STEP
end

function fair.unsorted(q, band, most)
  if band == 0 then return oldest_waiting(q, most) end
  return call("ZRANGEBYSCORE", q .. "prioritized", band, before(band + fair.from), "LIMIT", "0", most)
end

function fair.read(q, id)
  local key = q .. id
  return not call("HGET", key, "ats") and data_in(key, "data")
end

function fair.sorted(q, band, count)
  if band == 0 then call("LTRIM", q .. "wait", "0", -count - 1) end
end

local take_by_age = take

function take(q, most)
  if not FAIR_BY[q] then return take_by_age(q, most) end
  local from, to = sort(q)
  local ids = from and call("ZRANGEBYSCORE", q .. "prioritized", from, to, "LIMIT", "0", most) or {}
  local taken = start_prioritized(q, ids, #ids)
  if has_more(q) then return taken, true end
  call("DEL", q .. "pc")
  return taken, false
end
