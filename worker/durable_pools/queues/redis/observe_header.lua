-- What the transports' look.lua files share. A tenant can write anything under its own keys, so
-- every read has a cap.

local MAX_ACTIVE = 1000 -- active jobs whose holders are looked up
local MAX_HOLDERS = 200 -- different holders in one queue's reply
local MAX_TEXT_BYTES = 1024 -- in a lease token, a counter, a job's id or an error

local may_getrange -- asked once in a call

-- The start of a string key's value, or false if there is no such key. A worker's or an engine's
-- login, as `durable-pools health` has, may not run GETRANGE. It reads only its own keys, whole.
local function short_value(key)
  if may_getrange == nil then may_getrange = redis.acl_check_cmd("GETRANGE", key, 0, 0) end
  if not may_getrange then return call("GET", key) end
  local value = call("GETRANGE", key, 0, MAX_TEXT_BYTES - 1)
  return value ~= "" and value
end

-- A field of a hash, or false if it is absent or too long.
local function short_field(key, field)
  return call("HSTRLEN", key, field) <= MAX_TEXT_BYTES and call("HGET", key, field)
end

-- Redis cannot give the size of a list's item without the item, so an id is checked once read.
local function short_id(id)
  if id and #id > MAX_TEXT_BYTES then
    error("a job's id is over " .. MAX_TEXT_BYTES .. " bytes", 0)
  end
  return id
end

-- Appends each holder and its number of jobs to the reply. `leases` has the token of each active
-- job, or false if its lease has run out.
local function with_holders(reply, leases)
  local counts, holders = {}, 0
  for _, lease in ipairs(leases) do
    local holder = ""
    if lease then
      holder = string.match(lease, {{lease_tokens.HOLDER_LUA_PATTERN}}) or {{lease_tokens.FOREIGN_HOLDER}}
    end
    if counts[holder] then
      counts[holder] = counts[holder] + 1
    elseif holders < MAX_HOLDERS or holder == "" then
      counts[holder], holders = 1, holders + 1
    end
  end
  for holder, count in pairs(counts) do
    reply[#reply + 1] = holder
    reply[#reply + 1] = count
  end
  return reply
end
