-- Extends leases, and keeps checkpoints: see checkpoints.py.
--
-- ARGV after the header: the number of jobs, and for each: queue, id, lease, receipt, record.
-- Then three lists of checkpoints, each after its length: the keys to remove; for each write, its
-- job's number, its key and its value; and the keys to read.
-- If an exchange is still waiting for its reply, there follow that call's lease prefix and the
-- queues that it asked. The leases that it has taken are then extended too.
--
-- Returns {time, errors, an outcome for each job, a value for each read}.

local RENEWAL_FIELDS = 5

local function renew(queue, id, lease, receipt, record)
  local lost = transport.hold(queue, id, lease, receipt)
  if lost then return lost end
  transport.renew(queue, id, lease, record)
  if limits.renewed then limits.renewed(lease) end
  return "done"
end

local outcomes, at = {}, FIRST + 1
for i = 1, tonumber(ARGV[FIRST]) do
  local queue = ARGV[at]
  local ok, outcome = pcall(renew, unpack(ARGV, at, at + RENEWAL_FIELDS - 1))
  if not ok then report(queue, outcome) end
  outcomes[i] = ok and outcome or "refused"
  at = at + RENEWAL_FIELDS
end

local function read()
  at = at + 1
  return ARGV[at - 1]
end

local function write_checkpoint(queue, key, value)
  redis.call("SET", queue .. {{checkpoints.MARKER}}, "1", "PX", {{checkpoints.TTL_MS}})
  redis.call("SET", key, value, "PX", {{checkpoints.TTL_MS}})
end

for _ = 1, tonumber(read()) do redis.pcall("DEL", read()) end -- or else it expires

for _ = 1, tonumber(read()) do
  local job, key, value = tonumber(read()), read(), read()
  if outcomes[job] == "done" then
    local queue = ARGV[FIRST + 1 + (job - 1) * RENEWAL_FIELDS]
    local ok, problem = pcall(write_checkpoint, queue, key, value)
    if not ok then
      report(queue, problem)
      outcomes[job] = "refused"
    end
  end
end

local values = {}
for i = 1, tonumber(read()) do
  local key = read()
  local ok, value = pcall(redis.call, "GET", key)
  if not ok then report(key, value) end
  values[i] = ok and value
end

local pending_prefix = ARGV[at]

local function renew_pending(queue)
  for id, lease in pairs(transport.leases(queue)) do
    if string.sub(lease, 1, #pending_prefix) == pending_prefix then
      transport.renew(queue, id, lease, "0")
    end
  end
end

-- An error is ignored here, since the exchange reports a broken queue.
for i = at + 1, #ARGV do pcall(renew_pending, ARGV[i]) end
return {NOW, errors, outcomes, values}
