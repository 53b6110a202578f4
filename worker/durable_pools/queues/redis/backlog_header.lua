-- What the transports' backlog.lua files share. backlog.lua follows them, and describes the script.

-- The hooks that each transport fills in. `q` is the text that all of a queue's keys start with.
--   has_jobs(q)              Whether any job is waiting, delayed or active.
--   oldest(q, sample)        When the oldest of the jobs that it looked at was queued, and whether
--                            it looked at all of them.
--   forget_failed(q)         Removes the jobs that failed over a day ago.
--   waiting(q, most, before) The names of the first jobs that have waited since before that time.
--   place(q, name)           The hash and the field that hold a named job's data.
--   beat(target, arguments)
local queue = {}

local MAX_READ_BYTES = {{backlog.MAX_READ_BYTES}}
local read_bytes = 0

-- A field of a hash, or nil once the call has read too much. A tenant's data may be of any size.
local function read_field(key, field)
  if read_bytes >= MAX_READ_BYTES then return nil end
  local value = call("HGET", key, field) or ""
  read_bytes = read_bytes + #value
  return value
end

local function first_of(key, most) return call("ZRANGEBYSCORE", key, "-inf", "+inf", "LIMIT", 0, most) end
