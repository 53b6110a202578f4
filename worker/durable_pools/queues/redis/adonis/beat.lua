-- Queues beats. ARGV: the queue, the time, the number of beats, their ids, and their payloads.

local q, now, count = ARGV[1], ARGV[2], tonumber(ARGV[3])
if takes_beats(q) then
  push(q, {unpack(ARGV, 4, 3 + count)}, "heartbeat", {unpack(ARGV, 4 + count)}, now)
end
