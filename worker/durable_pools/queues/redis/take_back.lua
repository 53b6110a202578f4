-- Takes jobs back from a holder that will not run them, without waiting for their leases to end.
--
-- ARGV after the header: the operation (release or stall), what the holder's lease tokens start
-- with, the number of queues, the queues, and then any leases to leave alone.
-- Returns {time, the number of jobs taken back}.

local operation, holder = ops[ARGV[FIRST]], ARGV[FIRST + 1]
local last_queue = FIRST + 2 + tonumber(ARGV[FIRST + 2])
local spared, taken = {}, 0
for i = last_queue + 1, #ARGV do spared[ARGV[i]] = true end

local function take_back(queue)
  for id, lease in pairs(ops.leases(queue)) do
    if string.sub(lease, 1, #holder) == holder and not spared[lease] then
      operation(queue, id, lease)
      taken = taken + 1
      -- If this fails, as for a user with no right to limits, the permits run out by themselves.
      if limits.taken_back then pcall(limits.taken_back, queue, lease, operation == ops.stall) end
    end
  end
end

-- A broken queue is reported by the next claim from it.
for i = FIRST + 3, last_queue do pcall(take_back, ARGV[i]) end
return {NOW, taken}
