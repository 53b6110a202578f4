-- Checkpoints: see ../checkpoints.py.

-- name: put_checkpoints
-- Writes the checkpoint of each job that still has our lease.
WITH put AS (
  INSERT INTO {jobs} (id, queue, status, data, execute_at)
  SELECT given.key, given.home, 'completed', given.value, {now} + %(ttl_ms)s
  FROM unnest(%(ids)s::text[], %(queues)s::text[], %(leases)s::text[], %(keys)s::text[], %(homes)s::text[],
              (SELECT string_to_array(current_setting(%(values)s), {separator})))
    AS given (id, queue, lease, key, home, value), LATERAL (
      SELECT FROM {jobs} job WHERE {is_ours} LIMIT 1
    ) held
  ON CONFLICT (id, queue) DO UPDATE SET data = excluded.data, execute_at = excluded.execute_at
)
SELECT

-- name: get_rows
-- This and `expire_rows` are also for the records of failures, which expire in the same way.
SELECT given.id, job.data FROM unnest(%(ids)s::text[], %(queues)s::text[]) AS given (id, queue), LATERAL (
  SELECT data FROM {jobs} WHERE id = given.id AND queue || '' = given.queue AND execute_at > {now} LIMIT 1
) job

-- name: has_checkpoints
-- An expression, for the queue of checkpoints that `turns.home` names.
coalesce((
  SELECT execute_at > {now} FROM {jobs} WHERE queue = turns.home AND status = 'completed'
  ORDER BY execute_at DESC LIMIT 1
), false)

-- name: expire_rows
DELETE FROM {jobs} job USING unnest(%(queues)s::text[]) AS asked (name), LATERAL (
  SELECT id FROM {jobs} WHERE queue = asked.name AND status = 'completed' AND execute_at < {now}
  ORDER BY execute_at LIMIT 1000 FOR UPDATE SKIP LOCKED
) old
WHERE job.id = ANY(ARRAY[old.id]) AND job.queue || '' = asked.name
RETURNING 1
