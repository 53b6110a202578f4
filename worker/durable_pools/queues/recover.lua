-- Hands back the jobs that were claimed by a call whose reply never arrived.
-- ARGV after the header: what this consumer's leases start with, the number of queues, the
-- queues, then the leases that the consumer knows it has. Returns the number handed back.

local mine, last_queue = ARGV[FIRST], FIRST + 1 + tonumber(ARGV[FIRST + 1])
local known, released = {}, 0
for i = last_queue + 1, #ARGV do known[ARGV[i]] = true end

local function recover(queue)
  for id, lease in pairs(ops.leases(queue)) do
    if string.sub(lease, 1, #mine) == mine and not known[lease] then
      ops.release(queue, id, lease)
      released = released + 1
    end
  end
end

-- A broken queue is reported by the next claim from it.
for i = FIRST + 2, last_queue do pcall(recover, ARGV[i]) end
return released
