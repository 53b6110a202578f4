-- Adds jobs to a queue of the adapter.

local LAST_PRIORITY = {{adonis.LAST_PRIORITY}}
local id_start, ids_made = nil, 0

-- A UUID. Jobs that are queued in the same millisecond are claimed in the order of their ids. So a
-- worker's ids count upwards: by the number of the call, and then by their place in the call.
local function new_id()
  if not id_start then
    local holder, call_number = string.match(LEASE_PREFIX, {{lease_tokens.CALL_LUA_PATTERN}})
    local hex = redis.sha1hex(holder)
    id_start = format("%s-%s-4%s-8%s-%08x", hex:sub(1, 8), hex:sub(9, 12), hex:sub(13, 15),
                      hex:sub(16, 18), call_number % 2 ^ 32)
  end
  ids_made = ids_made + 1
  return format("%s%04x", id_start, ids_made)
end

function transport.add(q, kind, payloads, priority)
  if kind == "heartbeat" and not takes_beats(q) then return end
  -- For the engine a higher priority is more urgent, and for the adapter a lower one is.
  local rank = priority and math.min(math.max(math.floor(DEFAULT_PRIORITY - priority + 0.5), 1), LAST_PRIORITY)
  local ids = {}
  for i = 1, #payloads do ids[i] = new_id() end
  push(q, ids, kind, payloads, NOW_TEXT, rank)
end
