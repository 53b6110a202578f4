-- Removes our own rows that have expired. One whose key is a queue of replies takes those with it.
WITH expired AS (
  DELETE FROM {jobs} job USING (
    SELECT id FROM {jobs} WHERE queue = %(queue)s AND status = 'completed' AND acquired_at < {now}
    LIMIT 10000 FOR UPDATE SKIP LOCKED
  ) old
  WHERE job.id = old.id AND job.queue || '' = %(queue)s
  RETURNING job.id
),
replies AS (
  DELETE FROM {jobs} job USING (SELECT id FROM expired WHERE starts_with(id, %(queue)s || ':')) old
  WHERE job.queue = old.id
)
SELECT
