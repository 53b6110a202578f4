-- Takes our messages off the registrations queue, which only some engines read: these ones, and
-- those of any sender that is long gone. All of our ids start with `mark`.
DELETE FROM {jobs} job USING (
  SELECT unnest(%(ids)s::text[]) AS id
  UNION ALL
  SELECT id FROM (
    SELECT id FROM {jobs}
    WHERE queue = %(queue)s AND status = 'pending'
      AND score < {usual_priority} * {band} + {now} - %(stale_ms)s
    ORDER BY score LIMIT 100 FOR UPDATE SKIP LOCKED
  ) stale WHERE starts_with(id, %(mark)s)
) old
WHERE job.id = old.id AND job.queue || '' = %(queue)s AND job.status || '' = 'pending'
RETURNING 1
