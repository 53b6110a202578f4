INSERT INTO {jobs} (id, queue, status, data, worker_id, acquired_at)
SELECT lease, name, 'completed', '', 'starting', {now} + %(life_ms)s
FROM unnest(%(leases)s::text[], %(limits)s::text[]) AS given (lease, name)
ON CONFLICT (id, queue) DO UPDATE SET worker_id = 'starting', acquired_at = excluded.acquired_at
RETURNING 1
