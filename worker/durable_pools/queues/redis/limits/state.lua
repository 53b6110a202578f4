-- What is stored of a limit, under its scope:
--
--   running:NAME    a sorted set of the leases that hold a permit, by when the lease runs out
--   starting:NAME   the same, for those whose steps are not yet known to have started
--   state:NAME      MessagePack of {paused_until, windows, line}
--   names:QUEUE     a hash whose fields are the limits that the queue's jobs have had permits from
--
-- A limit's values are not stored. Each worker brings its own, and holds them against these counts.
-- There is a window for each period that a worker has asked about. It has each use of the rate,
-- and the time at which that use stops counting. Times are in milliseconds.
--
-- The last of ARGV is JSON with the scope and what is asked of the limits. It is taken off here.

local REQUEST = cjson.decode(table.remove(ARGV))
local SCOPE = REQUEST.scope
local KEEP_MS = "90000000" -- longer than the longest lease
local states = {} -- those that this call has read, by name

-- A provider counts a request when it arrives, and one request may take longer to arrive than the
-- one that follows it a period later. So a use counts for a little longer than the period.
local function span(window) return window.period + math.max(40, window.period / 100) end

local function total(window)
  local sum = 0
  for _, amount in ipairs(window.amounts) do sum = sum + amount end
  return sum
end

-- Uses that are close together share an entry, so a window has about a hundred at most.
local function enter(window, amount, at)
  if amount <= 0 then return end
  local grain, last = window.period / 100, #window.ends
  local ends = math.ceil((at + span(window)) / grain) * grain
  if last > 0 and window.ends[last] >= ends then
    window.amounts[last] = window.amounts[last] + amount
  else
    window.ends[last + 1], window.amounts[last + 1] = ends, amount
  end
end

-- A charge that does not fit in the window is a debt. It takes up room as soon as there is any.
local function pay_debt(window, at)
  if window.debt == 0 then return end
  local paid = math.min(window.debt, math.max(window.allowance - total(window), 0))
  window.debt = window.debt - paid
  enter(window, paid, at)
end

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
      if state.line[i].asks_at + 1000 < NOW then table.remove(state.line, i) end
    end
    states[name] = state
  end
  return states[name]
end

local function window_of(state, allowance, period)
  local found
  for i = #state.windows, 1, -1 do
    local window = state.windows[i]
    if window.period == period then
      found = window
    elseif NOW - window.asked_at > 2 * window.period + 60000 then -- the rate has been changed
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

-- A start can become a debt too: a charge may have filled the window since its permit was given.
-- `starts` and `spent` tell the autoscaler what a start has lately cost, with its charges.
local function spend(name, starts, charged)
  for _, window in ipairs(state_of(name).windows) do
    window.debt = window.debt + starts + charged
    pay_debt(window, NOW)
    window.starts, window.spent = window.starts + starts, window.spent + starts + charged
    if window.starts > 500 then
      window.starts, window.spent = math.floor(window.starts / 2), math.floor(window.spent / 2)
    end
  end
end

local function save_states()
  for name, state in pairs(states) do
    local matters_for = math.max(state.paused_until - NOW, 0)
    for _, window in ipairs(state.windows) do
      matters_for = math.max(matters_for, (2 + window.debt / window.allowance) * span(window))
    end
    local life = format("%d", math.min(matters_for, 2 ^ 40) + KEEP_MS)
    call("SET", SCOPE .. "state:" .. name, cmsgpack.pack(state), "PX", life)
  end
end
