-- ARGV: the queue, the time, then an id and a payload for each beat.

if takes_beats(ARGV[1]) then
  for i = 3, #ARGV, 2 do push(ARGV[1], ARGV[i], "heartbeat", ARGV[i + 1], ARGV[2]) end
end
