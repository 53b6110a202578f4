-- Queues beats. ARGV: the queue, the time, the number of beats, their ids, and their payloads.

local q, now, count = unpack(ARGV, 1, 3)
local FIRST_ID = 4
local first_payload = FIRST_ID + count
if takes_beats(q) then
  local ids = {unpack(ARGV, FIRST_ID, first_payload - 1)}
  push(q, ids, "heartbeat", {unpack(ARGV, first_payload)}, now)
end
