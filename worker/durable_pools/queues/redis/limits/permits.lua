-- Gives out permits with the jobs that are claimed, and takes them back. state.lua comes first.
--
-- REQUEST has the fields of Python's LimitUpdates, and as needed:
--   asks   for each queue that has limits, {limits, resume}. A limit is {name, concurrency,
--          allowance, period}, with 0 for what it lacks. `resume` has leases that we hold.
--   held   for a renewal, the names of each lease's limits

local POLL_MS = 200 -- after which a worker asks again for a permit that others hold
local LONGEST_WAIT_MS = 1000 -- so that a queue keeps its place in line, and new values are noticed
-- A worker that returns a permit takes it again in the same call, and so could keep it for ever.
-- Once a queue has been refused for this long, one permit is kept for it.
local STARVED_MS = 2000

local function running_key(name) return SCOPE .. "running:" .. name end
local function starting_key(name) return SCOPE .. "starting:" .. name end

local function place_of(q, state)
  for i, waiter in ipairs(state.line) do
    if waiter.queue == q then return i end
  end
end

-- One time for all of a queue's limits, so that no two queues can each be kept waiting by the other.
local function refused_since(q, ask)
  local since = NOW
  for _, limit in ipairs(ask.limits) do
    local state = state_of(limit.name)
    local place = place_of(q, state)
    if place then since = math.min(since, state.line[place].since) end
  end
  return since
end

-- How many permits one limit has for the queue and, if none, for how long that is likely to last.
local function room_in(limit, q, since)
  local name, state, kept = limit.name, state_of(limit.name), 0
  for _, other in ipairs(state.line) do
    local is_ahead = other.since < since or (other.since == since and other.queue < q)
    if other.queue ~= q and is_ahead and NOW - other.since >= STARVED_MS then kept = kept + 1 end
  end
  call("ZREMRANGEBYSCORE", running_key(name), "-inf", NOW_TEXT)
  local window = limit.allowance > 0 and window_of(state, limit.allowance, limit.period)
  -- A worker that died may have started these steps before it could say so.
  spend(name, call("ZREMRANGEBYSCORE", starting_key(name), "-inf", NOW_TEXT), 0)
  if state.paused_until > NOW then return 0, state.paused_until - NOW end

  local room = math.huge
  if window then
    room = limit.allowance - total(window) - window.debt - call("ZCARD", starting_key(name))
    if room <= 0 then return 0, window.ends[1] and window.ends[1] - NOW or POLL_MS end
  end
  if limit.concurrency > 0 then
    room = math.min(room, limit.concurrency - call("ZCARD", running_key(name)))
  end
  if room <= kept then return 0, POLL_MS end
  return room - kept, 0
end

local function room_for(q, ask)
  local since, room = refused_since(q, ask), math.huge
  for _, limit in ipairs(ask.limits) do room = math.min(room, (room_in(limit, q, since))) end
  return room
end

local function grant(q, ask, leases)
  if #leases == 0 then return end
  local members, ends = {}, format("%d", NOW + LEASE_MS)
  for i, lease in ipairs(leases) do members[2 * i - 1], members[2 * i] = ends, lease end
  for _, limit in ipairs(ask.limits) do
    for _, key in ipairs({running_key(limit.name), starting_key(limit.name)}) do
      call("ZADD", key, unpack(members))
      call("PEXPIRE", key, KEEP_MS)
    end
    call("HSET", SCOPE .. "names:" .. q, limit.name, "")
    call("PEXPIRE", SCOPE .. "names:" .. q, KEEP_MS)
    local state = state_of(limit.name)
    local place = place_of(q, state)
    if place then state.line[place].since = NOW end
  end
end

local limited = {} -- each queue that is held back, and then how long it should wait before asking

local function hold_back(q, ask)
  local since, waits, longest = refused_since(q, ask), {}, 0
  for i, limit in ipairs(ask.limits) do
    waits[i] = select(2, room_in(limit, q, since))
    longest = math.max(longest, waits[i])
  end
  local wait = math.min(longest, LONGEST_WAIT_MS)
  for i, limit in ipairs(ask.limits) do
    local line = state_of(limit.name).line
    local place = place_of(q, state_of(limit.name))
    if place then table.remove(line, place) end
    -- No permit is kept for a queue that another of its limits will hold back for a long time.
    if waits[i] == longest or longest < STARVED_MS then
      table.insert(line, {queue = q, since = since, asks_at = NOW + wait, is_held = waits[i] > 0})
    end
  end
  limited[#limited + 1] = q
  limited[#limited + 1] = wait
end

local claim = ops.claim

function ops.claim(q, most)
  local ask = REQUEST.asks[q]
  if not ask then return claim(q, most) end
  local room, before, leases = room_for(q, ask), claimed, {}
  local ok, is_empty, due = true, false, nil
  if room > 0 then
    ok, is_empty, due = pcall(claim, q, math.min(most, room))
  else
    is_empty = not ops.has_jobs(q)
  end
  for n = before + 1, claimed do leases[n - before] = jobs[9 * n - 6] end
  grant(q, ask, leases)
  if not ok then error(is_empty, 0) end
  if not is_empty and room < most and #leases == room then hold_back(q, ask) end
  return is_empty, due
end

local function give_back(name, lease)
  call("ZREM", running_key(name), lease)
  return call("ZREM", starting_key(name), lease)
end

-- A broken limit must not stop the settlements. Its claims fail, and so nothing gets past it.
local function safely(name, work, ...)
  local ok, problem = pcall(work, ...)
  if not ok then report(SCOPE .. name, problem) end
  return ok
end

local function for_each_permit(permits, work)
  for _, each in ipairs(permits or {}) do
    for _, name in ipairs(each.limits) do safely(name, work, name, each.lease) end
  end
end

local function pause(name, seconds)
  local state = state_of(name)
  state.paused_until = math.max(state.paused_until, NOW + math.ceil(seconds * 1000))
end

local resumed = {}

local function resume(q, ask)
  for _, lease in ipairs(ask.resume) do -- in case the reply to an earlier request was lost
    for _, limit in ipairs(ask.limits) do give_back(limit.name, lease) end
  end
  local leases = {unpack(ask.resume, 1, math.min(room_for(q, ask), #ask.resume))}
  grant(q, ask, leases)
  for _, lease in ipairs(leases) do resumed[#resumed + 1] = lease end
  if #leases < #ask.resume then hold_back(q, ask) end
end

function limits.before_claims()
  for_each_permit(REQUEST.started, function(name, lease)
    spend(name, 1, 0)
    call("ZREM", starting_key(name), lease)
  end)
  for_each_permit(REQUEST.returned, give_back)
  for name, amount in pairs(REQUEST.charges or {}) do safely(name, spend, name, 0, amount) end
  for name, seconds in pairs(REQUEST.pauses or {}) do safely(name, pause, name, seconds) end
  for q, ask in pairs(REQUEST.asks) do
    if #ask.resume > 0 and not safely("", resume, q, ask) then
      limited[#limited + 1] = q
      limited[#limited + 1] = LONGEST_WAIT_MS
    end
  end
end

function limits.after_claims()
  safely("", save_states)
  return limited, resumed
end

function limits.renewed(lease)
  local ends = format("%d", NOW + LEASE_MS)
  for _, name in ipairs(REQUEST.held[lease] or {}) do
    call("ZADD", running_key(name), ends, lease)
    call("PEXPIRE", running_key(name), KEEP_MS)
    call("ZADD", starting_key(name), "XX", ends, lease)
  end
end

function limits.taken_back(q, lease, may_have_started)
  local fields = call("HGETALL", SCOPE .. "names:" .. q)
  for i = 1, #fields, 2 do
    if give_back(fields[i], lease) == 1 and may_have_started then spend(fields[i], 1, 0) end
  end
  save_states()
end
