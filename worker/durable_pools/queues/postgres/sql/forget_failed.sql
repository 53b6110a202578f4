-- Removes the jobs that we failed over a day ago. The adapter's own have no execute_at.
DELETE FROM {jobs} job USING unnest(%(queues)s::text[]) AS asked (name), LATERAL (
  SELECT id FROM {jobs} WHERE queue = asked.name AND status = 'failed' AND execute_at < {now}
  ORDER BY execute_at LIMIT 1000 FOR UPDATE SKIP LOCKED
) old
WHERE job.id = old.id AND job.queue || '' = asked.name
RETURNING 1
