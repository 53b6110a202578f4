-- What all the scripts of a Queue share: their first arguments, the hooks that other files fill in,
-- and the list of claimed jobs. scripts.py says which files follow this one.
--
-- Every script returns {the server's time, errors, ...}. Times are in milliseconds.
--
-- A number that is passed to Redis for each job is kept as a string, because converting it costs
-- a good part of what the command itself does.

local format = string.format
local NOW_TEXT = format("%d", NOW)

local LEASE_MS = ARGV[1]
local MAX_STALLS = tonumber(ARGV[2])
local PEER_LEASE_MS = tonumber(ARGV[3]) -- how long a Node worker's claim lasts, or 0 for its default
local MAX_BYTES = tonumber(ARGV[4]) -- of a job's data
local CUT_TO_BYTES = ARGV[5] -- how much is returned of data that is larger than that
local LEASE_PREFIX = ARGV[6] -- the start of this call's lease tokens: see lease_tokens.py
local FAIR_BY_JSON = ARGV[7] -- for fairness/rounds.lua
local LIMITS_JSON = ARGV[8] -- for limits/state.lua
local FIRST = 9 -- where the script's own arguments start

-- The hooks that each transport fills in. `q` is the text that all of a queue's keys start with.
--   add(q, kind, payloads, priority)   Queues all of the jobs, or raises having queued none.
--   has_jobs(q)
--   claim(q, most)                     Passes up to `most` jobs to `hand_over`. Returns whether the
--                                      queue has no more to give now, and when it next will, if known.
--   hold(q, id, lease, receipt)        Returns nothing if the lease is ours, else "gone" or "taken".
--   leases(q)                          Returns the lease token of each active job, by its id.
--   sweep(q, interval_ms)              Returns how many jobs it requeued.
-- These are called only for jobs whose leases have been checked:
--   complete(q, ids)   fail(q, id, reason)   stall(q, id)   remark(q, id, text)
--   renew(q, id, lease, record)   release(q, id, lease, record)   delay(q, id, record, ms)
-- A `record` is a job's count of stalls, and then a space and its note if it has one.
local transport = {}

-- The hooks of `fair_by`. They are filled in only for a worker that has such a step.
--   paths           The path to the key, for each queue that has one.
--   take(q, most)   Takes the place of the transport's `take_oldest` for those queues.
--   unsorted        The queues that have more jobs to sort than this call could.
local fairness = {paths = {}, unsorted = {}}

-- The hooks of limits. They are filled in only for a call that involves a limit.
--   before_claims()                          Applies the updates, and answers requests to resume.
--   claim(q, most)                           Calls `transport.claim` for the jobs that get permits.
--   after_claims()                           Stores the states, and returns the rest of the reply.
--   renewed(lease)                           Extends the lease's permits.
--   taken_back(q, lease, may_have_started)   Ends them.
local limits = {}

local errors = {}

local function report(queue, problem)
  errors[#errors + 1] = queue .. " " .. error_text(problem)
end

-- Returns a record's count of stalls, and its note or nil.
local function read_record(record)
  local stalls, note = string.match(record, "^(%S*) ?(.*)")
  return stalls, note ~= "" and note or nil
end

local function with_remark(note, remark)
  local longer = (note or "") .. remark
  return #longer <= {{jobs.MAX_NOTE_BYTES}} and longer or note
end

-- The jobs that this call has claimed, as one flat list of the fields of Python's Job. Each value in
-- a reply costs time at both ends, so the fields that few jobs need are a list in the last place,
-- which is nil for any other job.
local jobs, claimed, claimed_bytes = {}, 0, 0
local JOB_FIELDS = 7
local MAX_CLAIM_BYTES = {{jobs.MAX_CLAIM_BYTES}}

-- The token of the job that this call claims after `count` others.
local function lease_after(count) return format("%s%d", LEASE_PREFIX, count) end

local function hand_over(queue, id, lease, receipt, data, enqueued, stalls, doomed, note)
  local size, n = #data, claimed * JOB_FIELDS
  local is_cut = size > MAX_BYTES
  jobs[n + 1] = queue
  jobs[n + 2] = id
  jobs[n + 3] = lease
  jobs[n + 4] = receipt
  jobs[n + 5] = is_cut and string.sub(data, 1, CUT_TO_BYTES) or data
  jobs[n + 6] = enqueued
  jobs[n + 7] = (is_cut or stalls ~= 0 or doomed or note) and {size, stalls, doomed or false, note or ""} or false
  claimed, claimed_bytes = claimed + 1, claimed_bytes + size
end
