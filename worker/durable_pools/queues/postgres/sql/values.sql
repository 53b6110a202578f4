-- Keys and values: our own rows in the jobs table, and the engine's table of worker keys.

-- name: put_values
-- Writes our own rows, which are `completed`, so that the adapter never claims one. A row's key is
-- in worker_id, and the time at which it expires is in acquired_at. Neither column is indexed, so a
-- rewrite is cheap.
WITH put AS (
  INSERT INTO {jobs} (id, queue, status, data, worker_id, acquired_at)
  SELECT id, queue, 'completed', value, left(key, 255), {now} + %(ttl_ms)s
  FROM unnest(%(ids)s::text[], %(queues)s::text[], %(keys)s::text[], %(values)s::text[])
    AS given (id, queue, key, value)
  ON CONFLICT (id, queue) DO UPDATE SET data = excluded.data, acquired_at = excluded.acquired_at
)
SELECT

-- name: get_values
-- Reads our own rows: each one's size, and its value unless that is too large.
SELECT given.key, octet_length(data), CASE WHEN octet_length(data) <= %(max_bytes)s THEN data END
FROM unnest(%(ids)s::text[], %(queues)s::text[], %(keys)s::text[]) AS given (id, queue, key), LATERAL (
  SELECT data FROM {jobs} WHERE id = given.id AND queue || '' = given.queue AND acquired_at > {now} LIMIT 1
) job

-- name: list_values
-- The keys of our own rows that start with `start`.
SELECT worker_id FROM {jobs}
WHERE queue = %(queue)s AND status = 'completed' AND starts_with(worker_id, %(start)s)
  AND acquired_at > {now}
ORDER BY score

-- name: remove_values
DELETE FROM {jobs} job USING unnest(%(ids)s::text[], %(queues)s::text[]) AS given (id, queue)
WHERE job.id = ANY(ARRAY[given.id]) AND job.queue || '' = given.queue
RETURNING 1

-- name: expire_values
-- Removes our own rows that have expired. If a row's key is the name of one of our queues, such as the
-- replies to `durable-pools send` or a record of ended runs, that queue is removed too.
WITH expired AS (
  DELETE FROM {jobs} job USING (
    SELECT id FROM {jobs} WHERE queue = %(queue)s AND status = 'completed' AND acquired_at < {now}
    ORDER BY score LIMIT 10000 FOR UPDATE SKIP LOCKED
  ) old
  WHERE job.id = ANY(ARRAY[old.id]) AND job.queue || '' = %(queue)s
  RETURNING job.id
),
contents AS (
  DELETE FROM {jobs} job USING expired, unnest(ARRAY['pending', 'completed']) AS kind (name), LATERAL (
    SELECT id FROM {jobs}
    WHERE starts_with(expired.id, %(queue)s || ':') AND queue = expired.id AND status = kind.name
    ORDER BY score FOR UPDATE SKIP LOCKED
  ) item
  WHERE job.id = ANY(ARRAY[item.id]) AND job.queue || '' = expired.id
)
SELECT

-- name: put_worker_keys
-- Writes rows of the engine's table of worker keys.
WITH put AS (
  INSERT INTO {worker_keys} (key, value, expires_at)
  SELECT key, value, {now} + %(ttl_ms)s
  FROM unnest(%(keys)s::text[], %(values)s::text[]) AS given (key, value)
  ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at
)
SELECT

-- name: list_worker_keys
-- The live keys that start with `start`: each one's size, and its value unless that is too large.
SELECT key, octet_length(value), CASE WHEN octet_length(value) <= %(max_bytes)s THEN value END
FROM {worker_keys} WHERE starts_with(key, %(start)s) AND expires_at > {now}

-- name: remove_worker_keys
-- Removes these keys. Like the engine's own workers, it also removes our namespace's expired keys.
DELETE FROM {worker_keys} WHERE key = ANY(ARRAY(
  SELECT key FROM {worker_keys}
  WHERE key = ANY(%(keys)s::text[]) OR (expires_at <= {now} AND starts_with(key, %(start)s))
  FOR UPDATE SKIP LOCKED
))
RETURNING 1
