-- Removes these keys and, as the engine's own workers do, our namespace's that have expired.
DELETE FROM {worker_keys} WHERE key IN (
  SELECT key FROM {worker_keys}
  WHERE key = ANY(%(keys)s::text[]) OR (expires_at <= {now} AND starts_with(key, %(start)s))
  FOR UPDATE SKIP LOCKED
)
RETURNING 1
