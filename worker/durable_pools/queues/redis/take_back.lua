-- Takes jobs back from a worker that will not run them, without waiting for their leases to end.
--
-- ARGV after the header: the operation (release or stall), what the worker's lease tokens start
-- with, a remark for the jobs' notes, the number of queues, the queues, and then any leases to
-- leave alone.
--
-- Returns {time, errors, the number of jobs taken back}.

local FIRST_QUEUE = FIRST + 4
local operation, prefix, remark, queue_count = unpack(ARGV, FIRST, FIRST_QUEUE - 1)
local first_spared = FIRST_QUEUE + queue_count

local spared, taken = {}, 0
for i = first_spared, #ARGV do spared[ARGV[i]] = true end

local function take_back(queue)
  for id, lease in pairs(transport.leases(queue)) do
    if string.sub(lease, 1, #prefix) == prefix and not spared[lease] then
      if remark ~= "" then transport.remark(queue, id, remark) end
      transport[operation](queue, id, lease)
      taken = taken + 1
      -- If a limit's keys are broken, its permits are left to expire.
      if limits.taken_back then pcall(limits.taken_back, queue, lease, operation == "stall") end
    end
  end
end

for i = FIRST_QUEUE, first_spared - 1 do
  local ok, problem = pcall(take_back, ARGV[i])
  if not ok then report(ARGV[i], problem) end
end
return {NOW, errors, taken}
