-- Fills in the parts of search_header.lua for the adapter's queues.

local MAX_ACTIVE = 20000 -- whose ids are read. No command that a worker may run pages through a hash.
local place, due -- of the job that is being looked at

local function describe(id, data)
  local claim = parsed(call("HGET", QUEUE .. "active", id) or "{}")
  local lease = not has_run_out(claim, NOW, 0) and tostring(claim.leaseToken) or ""
  return created_at(data) or 0, place or 0, due or 0, lease
end

local function visit(id) return look(id, call("HGET", QUEUE .. "data", id), describe) end

function parts.pending(cursor)
  return each_scored(QUEUE .. "pending", cursor, function(id, _, number)
    place = number
    return visit(id)
  end)
end

function parts.delayed(cursor)
  return each_scored(QUEUE .. "delayed", cursor, function(id, score)
    due = math.min(tonumber(score), 2 ^ 53)
    return visit(id)
  end)
end

-- The cursor is the last id, since a hash's order changes as jobs come and go.
function parts.active(cursor)
  local ids = {}
  for _, id in ipairs(call("HRANDFIELD", QUEUE .. "active", MAX_ACTIVE)) do
    if id > cursor then ids[#ids + 1] = id end
  end
  table.sort(ids)
  for i, id in ipairs(ids) do
    if not visit(id) or i == 4 * MAX_JOBS then return id end
  end
end
