-- Locks the limits' states, in the order given, and returns each that is not too large.
INSERT INTO {jobs} AS job (id, queue, status, data, acquired_at)
SELECT id, queue, 'completed', '{}', {now} + %(life_ms)s
FROM unnest(%(ids)s::text[], %(queues)s::text[]) AS given (id, queue)
ON CONFLICT (id, queue) DO UPDATE SET acquired_at = greatest(job.acquired_at, excluded.acquired_at)
RETURNING id, CASE WHEN octet_length(data) <= %(most)s THEN data END
