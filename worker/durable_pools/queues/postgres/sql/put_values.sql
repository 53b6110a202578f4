-- Writes our own rows. The adapter never claims one, since it is completed. Its key is in
-- worker_id, and when it expires is in acquired_at. Neither is indexed, so a rewrite is cheap.
WITH put AS (
  INSERT INTO {jobs} (id, queue, status, data, worker_id, acquired_at)
  SELECT id, queue, 'completed', value, left(key, 255), {now} + %(life_ms)s
  FROM unnest(%(ids)s::text[], %(queues)s::text[], %(keys)s::text[], %(values)s::text[])
    AS given (id, queue, key, value)
  ON CONFLICT (id, queue) DO UPDATE SET data = excluded.data, acquired_at = excluded.acquired_at
)
SELECT
