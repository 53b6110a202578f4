#!lua flags=no-writes,allow-oom
-- Reads many queues in one call. clock.lua and a transport's look.lua are put where CLOCK and LOOK
-- stand below.
-- ARGV: the caller's time, which serves only if its user has no right to TIME. Then for each queue:
-- its name, how far ahead to count delayed jobs (ms), and the stall threshold of workers that are
-- not ours (ms, or 0).
--
-- Each queue's reply is one of:
--   a number   it holds nothing, and this many jobs were ever added (-1 if that is not counted)
--   a string   why it cannot be read
--   a list     added, waiting, active, delayed, due, upcoming, oldest, paused, then each holder of
--              active jobs with its count. The holder "" has the jobs whose leases have run out.

--[[CLOCK]]
local NOW = server_time(tonumber(ARGV[1]), "")

-- A tenant can write anything under its own keys, so nothing is read without a limit.
local MOST_ACTIVE = 1000 -- active jobs whose holders are looked up
local MOST_HOLDERS = 200 -- different holders in a reply
local MOST_BYTES = 1024 -- in a lease, a counter, a job's id or an error
local OUR_LEASE = "^[^:]+:" .. string.rep("%d", 13) .. ":" -- an instance, and when it started
local call = redis.call

-- The start of a string key's value, or false if there is no such key.
local function short_value(key)
  local value = call("GETRANGE", key, 0, MOST_BYTES - 1)
  return value ~= "" and value
end

-- A field of a hash, or false if it is absent or too long.
local function short_field(key, field)
  return call("HSTRLEN", key, field) <= MOST_BYTES and call("HGET", key, field)
end

-- Redis cannot give the size of a list's item without the item, so this refuses it afterwards.
local function short_id(id)
  if id and #id > MOST_BYTES then error("a job's id is over " .. MOST_BYTES .. " bytes", 0) end
  return id
end

local function with_holders(reply, leases)
  local counts, holders = {}, 0
  for _, lease in ipairs(leases) do
    local holder = lease and (string.match(lease, OUR_LEASE) or "other") or ""
    if counts[holder] then
      counts[holder] = counts[holder] + 1
    elseif holders < MOST_HOLDERS or holder == "" then
      counts[holder], holders = 1, holders + 1
    end
  end
  for holder, count in pairs(counts) do
    reply[#reply + 1] = holder
    reply[#reply + 1] = count
  end
  return reply
end

--[[LOOK]]

local replies = {}
for i = 2, #ARGV, 3 do
  local ok, reply = pcall(look, ARGV[i], ARGV[i + 1], ARGV[i + 2])
  if not ok then
    reply = string.sub(tostring(type(reply) == "table" and reply.err or reply), 1, MOST_BYTES)
  end
  replies[#replies + 1] = reply
end
return replies
