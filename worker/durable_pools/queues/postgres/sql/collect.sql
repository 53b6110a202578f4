-- Takes envelopes from a queue that has one reader, and so needs no leases.
WITH taken AS (
  DELETE FROM {jobs} job USING (
    SELECT id FROM {jobs} WHERE queue = %(queue)s AND status = 'pending'
    ORDER BY score LIMIT %(most)s FOR UPDATE SKIP LOCKED
  ) first
  WHERE job.id = first.id AND job.queue || '' = %(queue)s
  RETURNING data
)
SELECT data FROM taken
