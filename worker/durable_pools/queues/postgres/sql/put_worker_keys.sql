-- Writes rows of the engine's table of worker keys.
WITH put AS (
  INSERT INTO {worker_keys} (key, value, expires_at)
  SELECT key, value, {now} + %(life_ms)s
  FROM unnest(%(keys)s::text[], %(values)s::text[]) AS given (key, value)
  ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at
)
SELECT
