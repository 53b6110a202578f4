-- Fills in header.lua's `limits` hooks. It is a translation of PermitAllocator in queues/limits.py,
-- which explains the model.
--
-- REQUEST has `scope`, the fields of Python's LimitUpdates, and these as needed:
--   asks   For each queue that has limits, {limits, resume}. A limit is {name, concurrency,
--          allowance, period}, with 0 for what it lacks. `resume` has the leases of a ResumeRequest.
--   held   For a renewal, the names of each lease's limits.

local POLL_MS = {{limits.POLL_MS}}
local MAX_WAIT_MS = {{limits.MAX_WAIT_MS}}
local STARVED_MS = {{limits.STARVED_MS}}
local RESUMING = {{limits.RESUMING}}
local HORIZON = format("%d", math.min(REQUEST.horizon_ms or NOW, NOW))

local function running_key(name) return SCOPE .. "running:" .. name end
local function starting_key(name) return SCOPE .. "starting:" .. name end

local function queue_of(waiter)
  local name = waiter.queue
  return string.sub(name, -#RESUMING) == RESUMING and string.sub(name, 1, -#RESUMING - 1) or name
end

local function name_in_line(q, ask) return #ask.resume > 0 and q .. RESUMING or q end

local function leave_lines(q, ask)
  for _, limit in ipairs(ask.limits) do
    local line = state_of(limit.name).line
    for i = #line, 1, -1 do
      if line[i].queue == name_in_line(q, ask) then table.remove(line, i) end
    end
  end
end

-- One time for all of a queue's limits, so that two queues never wait for each other.
local function waiting_since(q, ask)
  local since = NOW
  for _, limit in ipairs(ask.limits) do
    for _, waiter in ipairs(state_of(limit.name).line) do
      if queue_of(waiter) == q then since = math.min(since, waiter.since) end
    end
  end
  return since
end

-- How many of a limit's permits are kept for others in its line.
local function kept_for_others(state, q, ask, since)
  local kept, counted = 0, {[q] = true}
  for _, other in ipairs(state.line) do
    if #ask.resume == 0 and other.queue == q .. RESUMING then return math.huge end
    local queue = queue_of(other)
    local is_ahead = other.since < since or (other.since == since and queue < q)
    if not counted[queue] and is_ahead and NOW - other.since >= STARVED_MS then
      kept, counted[queue] = kept + 1, true
    end
  end
  return kept
end

-- Returns how many permits one limit has for the queue. If it has none, it also returns how long
-- that is likely to last.
local function room_in(limit, q, ask, since)
  local name, state = limit.name, state_of(limit.name)
  local kept = kept_for_others(state, q, ask, since)
  call("ZREMRANGEBYSCORE", running_key(name), "-inf", HORIZON)
  -- A permit that expired while starting counts as a start: its worker may have begun the step.
  spend(name, call("ZREMRANGEBYSCORE", starting_key(name), "-inf", HORIZON), 0)
  local window = limit.allowance > 0 and window_for(state, limit.allowance, limit.period)
  if state.paused_until > NOW then return 0, state.paused_until - NOW end

  local free = math.huge
  if window then
    free = limit.allowance - total(window) - window.debt - call("ZCARD", starting_key(name))
    if free <= 0 then return 0, window.ends[1] and window.ends[1] - NOW or POLL_MS end
  end
  if limit.concurrency > 0 then
    free = math.min(free, limit.concurrency - call("ZCARD", running_key(name)))
  end
  if free <= kept then return 0, POLL_MS end
  return free - kept, 0
end

local function room_for(q, ask)
  local since, free = waiting_since(q, ask), math.huge
  for _, limit in ipairs(ask.limits) do free = math.min(free, (room_in(limit, q, ask, since))) end
  return free
end

local function grant(q, ask, leases)
  if #leases == 0 then return end
  local members, ends = {}, format("%d", NOW + LEASE_MS)
  for i, lease in ipairs(leases) do members[2 * i - 1], members[2 * i] = ends, lease end
  for _, limit in ipairs(ask.limits) do
    for _, key in ipairs({running_key(limit.name), starting_key(limit.name)}) do
      call("ZADD", key, unpack(members))
      call("PERSIST", key)
    end
    call("HSET", SCOPE .. "names:" .. q, limit.name, "")
    call("PERSIST", SCOPE .. "names:" .. q)
    for _, waiter in ipairs(state_of(limit.name).line) do
      if queue_of(waiter) == q then waiter.since = NOW end
    end
  end
end

local limited = {} -- pairs of a queue that is held back, and how long it should wait to ask again

local function hold_back(q, ask)
  local since, waits, longest = waiting_since(q, ask), {}, 0
  for i, limit in ipairs(ask.limits) do
    waits[i] = select(2, room_in(limit, q, ask, since))
    longest = math.max(longest, waits[i])
  end
  local wait = math.min(longest, MAX_WAIT_MS)
  leave_lines(q, ask)
  for i, limit in ipairs(ask.limits) do
    -- No permit is kept for a queue that another of its limits will hold back for a long time.
    if waits[i] == longest or longest < STARVED_MS then
      local place = {queue = name_in_line(q, ask), since = since, asks_at = NOW + wait, is_held = waits[i] > 0}
      table.insert(state_of(limit.name).line, place)
    end
  end
  limited[#limited + 1] = q
  limited[#limited + 1] = wait
end

function limits.claim(q, most)
  local ask = REQUEST.asks[q]
  if not ask then return transport.claim(q, most) end
  local permits, claimed_before, leases = room_for(q, ask), claimed, {}
  local ok, is_empty, due
  if permits > 0 then
    -- Even a claim that fails halfway may have handed over jobs, and those need their permits.
    ok, is_empty, due = pcall(transport.claim, q, math.min(most, permits))
  else
    ok, is_empty = true, not transport.has_jobs(q)
  end
  for count = claimed_before, claimed - 1 do leases[#leases + 1] = lease_after(count) end
  grant(q, ask, leases)
  if not ok then error(is_empty, 0) end -- `is_empty` is the error
  if not is_empty and permits < most and #leases == permits then hold_back(q, ask) end
  return is_empty, due
end

-- Returns 1 if the permit was still starting.
local function give_back(name, lease)
  call("ZREM", running_key(name), lease)
  return call("ZREM", starting_key(name), lease)
end

-- A limit whose keys are broken must not fail the whole call. Any claim under it fails too, so it
-- lets no step start.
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
  -- These jobs may already have permits, from a call whose reply was lost.
  for _, lease in ipairs(ask.resume) do
    for _, limit in ipairs(ask.limits) do give_back(limit.name, lease) end
  end
  local leases = {unpack(ask.resume, 1, math.min(room_for(q, ask), #ask.resume))}
  grant(q, ask, leases)
  for _, lease in ipairs(leases) do resumed[#resumed + 1] = lease end
  if #leases < #ask.resume then hold_back(q, ask) else leave_lines(q, ask) end
end

local function extend(name, lease)
  local ends = format("%d", NOW + LEASE_MS)
  call("ZADD", running_key(name), ends, lease)
  call("PERSIST", running_key(name))
  call("ZADD", starting_key(name), "XX", ends, lease)
end

function limits.before_claims()
  for_each_permit(REQUEST.started, function(name, lease)
    spend(name, 1, 0)
    call("ZREM", starting_key(name), lease)
  end)
  for_each_permit(REQUEST.kept, extend)
  for_each_permit(REQUEST.returned, give_back)
  for name, amount in pairs(REQUEST.charges or {}) do safely(name, spend, name, 0, amount) end
  for name, seconds in pairs(REQUEST.pauses or {}) do safely(name, pause, name, seconds) end
  for q, ask in pairs(REQUEST.asks) do
    if #ask.resume > 0 and not safely("", resume, q, ask) then
      limited[#limited + 1] = q
      limited[#limited + 1] = MAX_WAIT_MS
    end
  end
end

function limits.after_claims()
  safely("", save_states)
  return limited, resumed
end

function limits.renewed(lease)
  for _, name in ipairs(REQUEST.held[lease] or {}) do extend(name, lease) end
end

function limits.taken_back(q, lease, may_have_started)
  local fields = call("HGETALL", SCOPE .. "names:" .. q)
  for i = 1, #fields, 2 do
    if give_back(fields[i], lease) == 1 and may_have_started then spend(fields[i], 1, 0) end
  end
  save_states()
end
