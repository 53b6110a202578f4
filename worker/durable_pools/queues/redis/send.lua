-- Adds jobs. ARGV after the header, for each: its queue, kind, payload and priority (or "").

for i = FIRST, #ARGV, 4 do
  ops.add(ARGV[i], ARGV[i + 1], ARGV[i + 2], tonumber(ARGV[i + 3]))
end
