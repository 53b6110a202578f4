-- Measures the memory that keys use, for the operator's quotas.
--
-- ARGV: the call's name, the database that the connection is in, and then the call's arguments.

local call, find, match, sub = redis.call, string.find, string.match, string.sub

local MAX_NAME_BYTES = 600 -- a tenant chooses the names of its keys
-- Redis measures this many of a collection's items, and assumes that the rest are alike. The
-- adapter keeps all of a queue's jobs in one hash, where a few may be far larger than the others.
local SAMPLES, SAMPLES_OF_JOBS = "32", "10000"
local WAITING = {wait = true, paused = true, prioritized = true, pending = true}

local selected = ARGV[2]

-- Returns false if the server has no such database.
local function use(database)
  if database == selected then return true end
  if not redis.acl_check_cmd("SELECT", database) or redis.pcall("SELECT", database).err then return false end
  selected = database
  return true
end

-- A key that the login may not read counts as nothing, and leaves no entry in the ACL log.
local function size_of(key)
  if not redis.acl_check_cmd("MEMORY", "USAGE", key) then return 0 end
  return call("MEMORY", "USAGE", key, "SAMPLES", sub(key, -6) == "::data" and SAMPLES_OF_JOBS or SAMPLES) or 0
end

-- The start that a key shares with the others of its queue, or with the heartbeats of its group.
local function stem_of(key)
  return match(key, "^bull:[^:]*:?")
    or find(key, "jobs::", 1, true) and (match(key, "^.-jobs::.-::") or key)
    or find(key, "-worker-", 1, true) and (match(key, "^.-%-worker%-heartbeat:[^:]*:") or match(key, "^.-%-worker%-%a+:"))
    or match(key, "^[^:]*:?")
end

-- Returns {cursor, keys in the database, keys in this page, stems, large}.
--   stems   For each stem: its text, the bytes of its keys that are not large, the bytes of the
--           largest of those, and 1 if a job may be waiting there.
--   large   The name and the bytes of each large key.
local function page(cursor, count, large_bytes)
  local next_cursor, keys = unpack(call("SCAN", cursor, "COUNT", count))
  local stems, places, large = {}, {}, {}
  for _, key in ipairs(keys) do
    local bytes, name = size_of(key), sub(key, 1, MAX_NAME_BYTES)
    local stem = stem_of(name)
    local at = places[stem]
    if not at then
      at = #stems + 1
      places[stem], stems[at], stems[at + 1], stems[at + 2], stems[at + 3] = at, stem, 0, 0, 0
    end
    if bytes >= large_bytes and name == key then
      large[#large + 1] = key
      large[#large + 1] = bytes
    else
      stems[at + 1], stems[at + 2] = stems[at + 1] + bytes, math.max(stems[at + 2], bytes)
    end
    if stems[at + 3] == 0 then
      local ending = sub(name, #stem + 1)
      if WAITING[ending] or tonumber(ending) then stems[at + 3] = 1 end
    end
  end
  return {next_cursor, call("DBSIZE"), #keys, stems, large}
end

local calls = {}

-- The size from which a key is large, how many keys to measure in all, and then pairs of a database
-- and a cursor. Returns a page of each of the first databases, until that many have been measured.
function calls.scan()
  local large_bytes, left, pages = tonumber(ARGV[3]), tonumber(ARGV[4]), {}
  for at = 5, #ARGV, 2 do
    local found = use(ARGV[at]) and page(ARGV[at + 1], left, large_bytes) or {"0", 0, 0, {}, {}}
    pages[#pages + 1] = found
    left = left - found[3] - 2 -- an empty database costs about as much as two keys
    if left <= 0 then break end
  end
  return pages
end

-- A database, and some of its keys. Returns the bytes of each.
function calls.sizes()
  local exists, sizes = use(ARGV[3]), {}
  for at = 4, #ARGV do sizes[at - 3] = exists and size_of(ARGV[at]) or 0 end
  return sizes
end

-- A cursor, and how many keys to look at. Returns the next cursor, and their stems.
function calls.stems()
  local cursor, keys = unpack(call("SCAN", ARGV[3], "COUNT", ARGV[4]))
  local stems, seen = {}, {}
  for _, key in ipairs(keys) do
    local stem = stem_of(sub(key, 1, MAX_NAME_BYTES))
    if not seen[stem] then stems[#stems + 1], seen[stem] = stem, true end
  end
  return {cursor, stems}
end

-- A key that the login must be able to measure. Returns whether it has the rights for these calls.
function calls.is_allowed()
  local may = redis.acl_check_cmd
  return may("SCAN", "0") and may("DBSIZE") and may("MEMORY", "USAGE", ARGV[3])
end

return calls[ARGV[1]]()
