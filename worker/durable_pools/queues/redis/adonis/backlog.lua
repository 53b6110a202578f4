-- Fills in the hooks of backlog_header.lua for the adapter's queues. A job's name is its id.

function queue.has_jobs(q) return call("EXISTS", q .. "pending", q .. "delayed", q .. "active") > 0 end

-- A score changes when its job is delayed or sorted, so the time is read from each envelope.
function queue.oldest(q, sample)
  local oldest, saw_all = NOW, true
  for _, ids in ipairs({
    first_of(q .. "pending", sample), first_of(q .. "delayed", sample), call("HRANDFIELD", q .. "active", sample),
  }) do
    saw_all = saw_all and #ids < sample
    for _, id in ipairs(ids) do
      local envelope = read_field(q .. "data", id)
      if not envelope then return oldest, false end
      oldest = math.min(oldest, created_at(envelope) or NOW)
    end
  end
  return oldest, saw_all
end

function queue.forget_failed() end -- each has a key of its own, which expires

function queue.waiting(q, most, before)
  local names = {}
  local pending = call("ZRANGEBYSCORE", q .. "pending", "-inf", "+inf", "WITHSCORES", "LIMIT", 0, most)
  for i = 1, #pending, 2 do
    if #pending[i] <= 255 and pending[i + 1] % PRIORITY_BAND <= before then names[#names + 1] = pending[i] end
  end
  for _, id in ipairs(first_of(q .. "delayed", most - #pending / 2)) do
    if #id <= 255 then names[#names + 1] = id end
  end
  return names
end

function queue.place(q, name) return q .. "data", name end

-- The first half of the arguments are the beats, and the second half their ids.
function queue.beat(q, arguments)
  if call("ZCARD", q .. "pending") >= {{adonis.MAX_UNREAD_WAITING_BEATS}} then return end
  local count = #arguments / 2
  push(q, {unpack(arguments, count + 1)}, "heartbeat", arguments, string.format("%d", NOW), {{adonis.LAST_PRIORITY}})
end
