-- The start of every script that a consumer runs.

local NOW, LEASE_MS, MAX_STALLS = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local PEER_MS = tonumber(ARGV[4]) -- the stall threshold of workers that are not ours, or 0
local MAX_BYTES, CUT_TO = tonumber(ARGV[5]), tonumber(ARGV[6]) -- for a job's data
local LEASE_PREFIX = ARGV[7] -- unique to this call
local FIRST = 8 -- where the script's own arguments start
local call = redis.call

local function explain(queue, problem)
  return queue .. " " .. tostring(type(problem) == "table" and problem.err or problem)
end

local jobs, claimed = {}, 0 -- a flat list

local function next_lease() return LEASE_PREFIX .. claimed end

local function hand_over(queue, lease, job)
  local size, n = #job.data, #jobs
  local data = size > MAX_BYTES and string.sub(job.data, 1, CUT_TO) or job.data
  jobs[n + 1], jobs[n + 2], jobs[n + 3], jobs[n + 4] = queue, job.id, lease, job.receipt
  jobs[n + 5], jobs[n + 6], jobs[n + 7] = data, size, job.enqueued
  jobs[n + 8], jobs[n + 9] = job.stalls, job.doomed or ""
  claimed = claimed + 1
end
