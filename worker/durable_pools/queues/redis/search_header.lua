-- What the transports' search.lua files share. search.lua follows them, and describes the script.

local QUEUE = ARGV[1]
local MAX_JOBS = 500 -- that one call looks at
local MAX_BYTES = 2 * 1024 * 1024 -- likewise, since Redis reads a job's data only as a whole

-- Each transport fills this in with a function for each part of a queue. It takes a cursor, which is
-- "" at first. It calls `look` for some jobs, and returns the next cursor, or nil at the end.
local parts = {}
local found, read_bytes = {}, 0

-- If the job is one of those that are wanted, `describe` gives the rest of its FoundJob. Returns
-- whether the call may look at another.
local function look(id, data, describe)
  data = type(data) == "string" and data or ""
  local start = string.sub(data, 1, {{search.START_BYTES}})
  for at = 4, #ARGV do
    if string.find(start, ARGV[at], 1, true) then
      found[#found + 1] = {id, start, describe(id, data)}
      break
    end
  end
  read_bytes = read_bytes + #data
  return read_bytes < MAX_BYTES
end

-- Goes through a sorted set from its front, and calls `visit(id, score, place)` while that is true.
--
-- Workers take jobs from the front meanwhile, so an index would skip some. The cursor is the last
-- score, and how many jobs with that score were still to come.
local function each_scored(key, cursor, visit)
  local from, left = string.match(cursor, "(%S+) (%S+)")
  local skipped, before = 0, 0
  if from then
    skipped = math.max(call("ZCOUNT", key, from, from) - left, 0)
    before = call("ZCOUNT", key, "-inf", "(" .. from) + skipped
  end
  local page = call("ZRANGEBYSCORE", key, from or "-inf", "+inf", "WITHSCORES", "LIMIT", skipped, MAX_JOBS)
  for i = 1, #page / 2 do
    local score = page[2 * i]
    if not visit(page[2 * i - 1], score, before + i) or i == MAX_JOBS then
      return score .. " " .. call("ZCOUNT", key, "-inf", score) - before - i
    end
  end
end
