-- Fills in the parts of search_header.lua for BullMQ.

local place, due -- of the job that is being looked at

local function describe(id)
  local queued = tonumber(call("HGET", QUEUE .. id, "timestamp")) or 0
  return queued, place or 0, due or 0, call("GET", QUEUE .. id .. ":lock") or ""
end

local function visit(id) return look(id, redis.pcall("HGET", QUEUE .. id, "data"), describe) end

-- A list is searched from its back, where new jobs are added. That moves the others to higher
-- indexes, so a job may be seen twice, but none is skipped.
local function each_listed(name)
  return function(cursor)
    local from, length = tonumber(cursor) or 0, call("LLEN", QUEUE .. name)
    for i, id in ipairs(call("LRANGE", QUEUE .. name, from, from + MAX_JOBS - 1)) do
      place = length - from - i + 1
      if not visit(id) or i == MAX_JOBS then return tostring(from + i) end
    end
  end
end

parts.wait, parts.paused, parts.active = each_listed("wait"), each_listed("paused"), each_listed("active")

function parts.prioritized(cursor)
  local ahead = call("LLEN", QUEUE .. "wait") + call("LLEN", QUEUE .. "paused")
  return each_scored(QUEUE .. "prioritized", cursor, function(id, _, number)
    place = ahead + number
    return visit(id)
  end)
end

function parts.delayed(cursor)
  return each_scored(QUEUE .. "delayed", cursor, function(id, score)
    due = math.floor(score / {{bullmq.DELAY_SCALE}})
    return visit(id)
  end)
end
