-- Extends the permits of the jobs that are still ours, and restores any that had run out. Like
-- renew.sql, it waits for no row that another call has locked.
WITH held AS (
  SELECT given.lease, given.name
  FROM unnest(%(ids)s::text[], %(queues)s::text[], %(leases)s::text[], %(limits)s::text[])
    AS given (id, queue, lease, name)
  JOIN {jobs} job ON {is_ours}
),
extended AS (
  UPDATE {jobs} permit SET acquired_at = {now} + %(life_ms)s
  FROM held, LATERAL (
    SELECT id FROM {jobs} WHERE id = held.lease AND queue || '' = held.name FOR UPDATE SKIP LOCKED
  ) unlocked
  WHERE permit.id = unlocked.id AND permit.queue || '' = held.name
)
INSERT INTO {jobs} (id, queue, status, data, acquired_at)
SELECT lease, name, 'completed', '', {now} + %(life_ms)s FROM held
WHERE NOT EXISTS (SELECT FROM {jobs} WHERE id = held.lease AND queue || '' = held.name)
ON CONFLICT DO NOTHING
RETURNING 1
