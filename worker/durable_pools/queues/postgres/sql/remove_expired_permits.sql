-- Returns each one's limit, and whether it was still starting.
DELETE FROM {jobs} permit USING unnest(%(limits)s::text[]) AS asked (name), LATERAL (
  SELECT id FROM {jobs} WHERE queue = asked.name AND status = 'completed' AND acquired_at <= {now}
  ORDER BY score FOR UPDATE SKIP LOCKED
) old
WHERE permit.id = old.id AND permit.queue || '' = asked.name
RETURNING asked.name, worker_id IS NOT NULL
