-- The rows of limits. limits/__init__.py says what they hold.

-- name: lock_limits
-- Locks the limits' states, in the order given, and returns each that is not too large.
INSERT INTO {jobs} AS job (id, queue, status, data, acquired_at)
SELECT id, queue, 'completed', '{}', {now} + %(ttl_ms)s
FROM unnest(%(ids)s::text[], %(queues)s::text[]) AS given (id, queue)
ON CONFLICT (id, queue) DO UPDATE SET acquired_at = greatest(job.acquired_at, excluded.acquired_at)
RETURNING id, CASE WHEN octet_length(data) <= %(max_bytes)s THEN data END

-- name: count_permits
-- For each limit: its permits, how many of those are starting, and the time. This is the clock's
-- time and not the call's, since the call may have waited for a lock. A permit that ran out after
-- `horizon`, if that is given, is counted too.
SELECT held.*, (extract(epoch FROM clock_timestamp()) * 1000)::bigint
FROM unnest(%(limits)s::text[]) AS asked (name), LATERAL (
  SELECT count(*), count(worker_id) FROM (
    SELECT worker_id, acquired_at FROM {jobs} WHERE queue = asked.name AND status = 'completed'
    ORDER BY score LIMIT %(max_rows)s
  ) permit WHERE acquired_at > least({now}, %(horizon)s::bigint)
) held

-- name: count_waiting
-- For each queue: how many jobs are pending, up to its count.
SELECT (SELECT count(*) FROM (
  SELECT FROM {jobs} WHERE queue = asked.name AND status = 'pending' ORDER BY score LIMIT asked.most
) job)
FROM unnest(%(queues)s::text[], %(counts)s::int[]) AS asked (name, most)

-- name: grant_permits
-- For jobs that the worker already holds. A new claim gets its permits in `claim_with_permits`.
INSERT INTO {jobs} (id, queue, status, data, worker_id, acquired_at)
SELECT lease, name, 'completed', '', 'starting', {now} + %(ttl_ms)s
FROM unnest(%(leases)s::text[], %(limits)s::text[]) AS given (lease, name)
ON CONFLICT (id, queue) DO UPDATE SET worker_id = 'starting', acquired_at = excluded.acquired_at
RETURNING 1

-- name: start_permits
-- These permits' steps have begun.
UPDATE {jobs} permit SET worker_id = NULL
FROM unnest(%(leases)s::text[], %(limits)s::text[]) AS given (lease, name)
WHERE permit.id = ANY(ARRAY[given.lease]) AND permit.queue || '' = given.name
RETURNING 1

-- name: keep_permits
-- For code that is still running, though its job's lease has ended.
INSERT INTO {jobs} (id, queue, status, data, acquired_at)
SELECT lease, name, 'completed', '', {now} + %(ttl_ms)s
FROM unnest(%(leases)s::text[], %(limits)s::text[]) AS given (lease, name) GROUP BY lease, name
ON CONFLICT (id, queue) DO UPDATE SET acquired_at = excluded.acquired_at
RETURNING 1

-- name: return_permits
DELETE FROM {jobs} permit USING unnest(%(leases)s::text[], %(limits)s::text[])
  AS given (lease, name)
WHERE permit.id = ANY(ARRAY[given.lease]) AND permit.queue || '' = given.name
RETURNING 1

-- name: renew_permits
-- Extends the permits of the jobs that are still ours, and restores any that had run out. Like
-- `renew`, it does not wait for a row that another call has locked.
WITH held AS (
  SELECT given.lease, given.name
  FROM unnest(%(ids)s::text[], %(queues)s::text[], %(leases)s::text[], %(limits)s::text[])
    AS given (id, queue, lease, name),
    LATERAL (SELECT FROM {jobs} job WHERE {is_ours} LIMIT 1) job
),
extended AS (
  UPDATE {jobs} permit SET acquired_at = {now} + %(ttl_ms)s
  FROM held, LATERAL (
    SELECT id FROM {jobs} WHERE id = held.lease AND queue || '' = held.name FOR UPDATE SKIP LOCKED
  ) unlocked
  WHERE permit.id = ANY(ARRAY[unlocked.id]) AND permit.queue || '' = held.name
)
INSERT INTO {jobs} (id, queue, status, data, acquired_at)
SELECT lease, name, 'completed', '', {now} + %(ttl_ms)s FROM held
WHERE (SELECT true FROM {jobs} WHERE id = held.lease AND queue || '' = held.name) IS NULL
ON CONFLICT DO NOTHING
RETURNING 1

-- name: expire_permits
-- Ends these leases' permits early. The next worker to ask their limits counts each one that was
-- still starting as a start.
UPDATE {jobs} SET acquired_at = 0
WHERE id = ANY(%(leases)s::text[]) AND starts_with(queue || '', %(scope)s)
RETURNING 1

-- name: remove_permits
-- Removes these leases' permits, which were never used.
DELETE FROM {jobs} WHERE id = ANY(%(leases)s::text[]) AND starts_with(queue || '', %(scope)s)
RETURNING 1

-- name: remove_expired_permits
-- Returns each one's limit, and whether it was still starting.
DELETE FROM {jobs} permit USING unnest(%(limits)s::text[]) AS asked (name), LATERAL (
  SELECT id FROM {jobs} WHERE queue = asked.name AND status = 'completed'
    AND acquired_at <= least({now}, %(horizon)s::bigint)
  ORDER BY score FOR UPDATE SKIP LOCKED
) old
WHERE permit.id = ANY(ARRAY[old.id]) AND permit.queue || '' = asked.name
RETURNING asked.name, worker_id IS NOT NULL
