-- Makes the delayed jobs that are due pending, as if they had been queued when they fell due.
WITH due AS (
  SELECT due.* FROM unnest(%(queues)s::text[]) AS asked (name), LATERAL (
    SELECT id, queue FROM {jobs}
    WHERE queue = asked.name AND status = 'delayed' AND execute_at <= {now}
    ORDER BY execute_at LIMIT 100 FOR UPDATE SKIP LOCKED
  ) due
)
UPDATE {jobs} job
SET status = 'pending', execute_at = NULL,
    score = greatest(execute_at, 0) + {band} * coalesce(
      substring({tail} FROM '"priority": ?([0-9]{1,2})')::int, {usual_priority})
FROM due WHERE job.id = due.id AND job.queue || '' = due.queue
RETURNING 1
