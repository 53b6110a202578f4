#!lua flags=no-writes,allow-oom
-- Reads many queues in one call. A transport's look.lua is put where LOOK stands below.
-- ARGV: the time, then for each queue: its name, how far ahead to count delayed jobs (ms), and the
-- stall threshold of workers that are not ours (ms, or 0).
--
-- Each queue's reply is one of:
--   a number   it holds nothing, and this many jobs were ever added (-1 if that is not counted)
--   a string   why it cannot be read
--   a list     added, waiting, active, delayed, due, upcoming, oldest, paused, then each holder of
--              active jobs with its count. The holder "" has the jobs whose leases have run out.

local NOW = tonumber(ARGV[1])
local MOST_ACTIVE = 1000 -- whose holders are looked up
local OUR_LEASE = "^[^:]+:" .. string.rep("%d", 13) .. ":" -- an instance, and when it started
local call = redis.call

local function with_holders(reply, leases)
  local counts = {}
  for _, lease in ipairs(leases) do
    local holder = lease and (string.match(lease, OUR_LEASE) or "other") or ""
    counts[holder] = (counts[holder] or 0) + 1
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
  replies[#replies + 1] = ok and reply or tostring(type(reply) == "table" and reply.err or reply)
end
return replies
