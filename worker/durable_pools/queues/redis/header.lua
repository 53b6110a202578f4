-- The start of every script that a Queue runs. A transport's files follow it and fill in `ops`,
-- and then comes the script itself. Every script's reply starts with the server's time.
--
-- ARGV starts with: the caller's estimate of the server's time, a key that is free for reading the
-- clock, the lease's length, the most stalls, the stall threshold of workers that are not ours (or
-- 0), the most bytes of a job's data, what larger data is cut to, and the start of this call's
-- lease tokens. Times are in milliseconds.
--
-- Numbers go to Redis as strings wherever they are used for each job, since turning one into text
-- costs a good part of what the command does.

local call, format = redis.call, string.format
local EXPECTED_NOW, CLOCK_KEY, LEASE_MS = tonumber(ARGV[1]), ARGV[2], ARGV[3]
local MAX_STALLS, PEER_MS = tonumber(ARGV[4]), tonumber(ARGV[5])
local MAX_BYTES, CUT_TO = tonumber(ARGV[6]), ARGV[7]
local LEASE_PREFIX = ARGV[8]
local FIRST = 9 -- where the script's own arguments start

local NOW = server_time(EXPECTED_NOW, CLOCK_KEY)
local NOW_TEXT = format("%d", NOW)

-- What each transport provides. `q` is the text that all of a queue's keys start with.
--   add(q, kind, payloads, priority)   Queues them all, or raises having queued none.
--   has_jobs(q)
--   claim(q, most)                     Gives some jobs to `hand_over`. Returns whether the queue
--                                      has no more to give now, and when it next will, if known.
--   hold(q, id, lease, receipt)        Nothing if the lease is ours, or else "gone" or "taken".
--   leases(q)                          The lease token of each active job, by its id.
--   sweep(q, interval)                 Returns how many jobs it requeued.
-- and, for jobs whose leases have been checked:
--   complete(q, ids)   fail(q, id, reason)   stall(q, id)
--   renew(q, id, lease, stalls)   release(q, id, lease, stalls)   delay(q, id, stalls, ms)
local ops = {}

-- Filled in by limits/permits.lua, which is part of a script only when a call involves a limit.
local limits = {}

local errors = {}
local unsorted = {} -- the queues in which fairness/rounds.lua has more to do

local function report(queue, problem)
  errors[#errors + 1] = queue .. " " .. tostring(type(problem) == "table" and problem.err or problem)
end

-- The jobs that this call has claimed, as a flat list of the fields of Python's Job.
local jobs, claimed, claimed_bytes = {}, 0, 0
local CLAIM_BYTES = 4 * 1024 * 1024 -- one call must not hold Redis, or a worker's memory, for long

local function next_lease() return format("%s%d", LEASE_PREFIX, claimed) end

local function hand_over(queue, id, lease, receipt, data, enqueued, stalls, doomed)
  local size, n = #data, claimed * 9
  if size > MAX_BYTES then data = string.sub(data, 1, CUT_TO) end
  jobs[n + 1] = queue
  jobs[n + 2] = id
  jobs[n + 3] = lease
  jobs[n + 4] = receipt
  jobs[n + 5] = data
  jobs[n + 6] = size
  jobs[n + 7] = enqueued
  jobs[n + 8] = stalls
  jobs[n + 9] = doomed or false
  claimed, claimed_bytes = claimed + 1, claimed_bytes + size
end
