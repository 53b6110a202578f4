-- Takes envelopes from a queue that has one reader, and so needs no leases. ARGV: the queue.

local q, envelopes = ARGV[1], {}
local popped = redis.call("ZPOPMIN", q .. "pending", 100)
for i = 1, #popped, 2 do
  envelopes[#envelopes + 1] = redis.call("HGET", q .. "data", popped[i]) or nil
  redis.call("HDEL", q .. "data", popped[i])
end
return envelopes
