-- A translation of Window and LimitState in queues/limits.py, which explains the model.
--
-- These keys are stored under the scope:
--   running:NAME    a sorted set of the leases that hold a permit, by when the lease runs out
--   starting:NAME   the same, for the permits whose steps are not yet known to have begun
--   state:NAME      the LimitState, as MessagePack
--   names:QUEUE     a hash whose fields are the limits that the queue's jobs have had permits from
--
-- None of them expires, since under a volatile-* policy Redis may evict any key that does, and an
-- evicted limit lets steps start at once. A limit that is no longer used leaves a few small keys.
-- Workers of 0.1.1 gave these keys an expiry, which PERSIST removes.

local REQUEST = cjson.decode(LIMITS_JSON) -- permits.lua describes it
local SCOPE = REQUEST.scope
local ENTRIES_PER_PERIOD = {{limits.ENTRIES_PER_PERIOD}}
local states = {} -- those that this call has read, by name

-- How long a use stays in the window.
local function span(window)
  return window.period + math.max({{limits.MIN_MARGIN_MS}}, window.period / 100)
end

local function total(window)
  local sum = 0
  for _, amount in ipairs(window.amounts) do sum = sum + amount end
  return sum
end

-- Moves as much of the debt into the window as fits.
local function pay_debt(window, at)
  if window.debt == 0 then return end
  local paid = math.min(window.debt, window.allowance - total(window))
  if paid <= 0 then return end
  window.debt = window.debt - paid
  local grain, last = window.period / ENTRIES_PER_PERIOD, #window.ends
  local ends = math.ceil((at + span(window)) / grain) * grain
  if last > 0 and window.ends[last] >= ends then
    window.amounts[last] = window.amounts[last] + paid
  else
    window.ends[last + 1], window.amounts[last + 1] = ends, paid
  end
end

-- Drops the entries that have left the window, and lets any debt take their room.
local function advance(window)
  local ends = window.ends
  if window.debt > 0 and #ends > 0 then -- whole idle periods are paid at once, not entry by entry
    local idle = math.floor((NOW - ends[#ends]) / span(window))
    local periods = math.max(math.min(idle, math.floor(window.debt / window.allowance)), 0)
    window.debt = window.debt - periods * window.allowance
    for i = 1, #ends do ends[i] = ends[i] + periods * span(window) end
  end
  while ends[1] and ends[1] <= NOW do
    table.remove(window.amounts, 1)
    pay_debt(window, table.remove(ends, 1))
  end
end

local function state_of(name)
  if not states[name] then
    local stored = call("GET", SCOPE .. "state:" .. name)
    local state = stored and cmsgpack.unpack(stored) or {paused_until = 0, windows = {}, line = {}}
    for _, window in ipairs(state.windows) do advance(window) end
    for i = #state.line, 1, -1 do
      if state.line[i].asks_at + {{limits.LINE_GRACE_MS}} < NOW then table.remove(state.line, i) end
    end
    states[name] = state
  end
  return states[name]
end

-- Makes the window if it is new, and drops those of rates that are no longer in use.
local function window_for(state, allowance, period)
  local found
  for i = #state.windows, 1, -1 do
    local window = state.windows[i]
    if window.period == period then
      found = window
    elseif NOW - window.asked_at > 2 * window.period + {{limits.UNUSED_WINDOW_MS}} then
      table.remove(state.windows, i)
    end
  end
  if not found then
    found = {period = period, debt = 0, ends = {}, amounts = {}, starts = 0, spent = 0}
    table.insert(state.windows, found)
  end
  found.allowance, found.asked_at = allowance, NOW
  pay_debt(found, NOW)
  return found
end

local function spend(name, starts, charged)
  for _, window in ipairs(state_of(name).windows) do
    window.debt = window.debt + starts + charged
    pay_debt(window, NOW)
    window.starts, window.spent = window.starts + starts, window.spent + starts + charged
    if window.starts > {{limits.COST_SAMPLE_STARTS}} then
      window.starts, window.spent = math.floor(window.starts / 2), math.floor(window.spent / 2)
    end
  end
end

local function save_states()
  for name, state in pairs(states) do call("SET", SCOPE .. "state:" .. name, cmsgpack.pack(state)) end
end
