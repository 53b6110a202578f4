-- Writes nothing. But it lacks the flag no-writes, so Redis refuses to start it whenever it would
-- refuse a write: when it is full, cannot save to its disk, or has too few replicas.

return 1
