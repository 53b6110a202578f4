-- Removes the rows of keys whose last rounds have come.
WITH bands AS MATERIALIZED ({closed_rounds})
DELETE FROM {jobs} job USING bands, LATERAL (
  SELECT id FROM {jobs}
  WHERE queue = %(rounds)s AND status = 'completed' AND score >= bands.band
    AND score <= bands.closed
  ORDER BY score LIMIT 2000
) old
WHERE job.id = old.id AND job.queue || '' = %(rounds)s
RETURNING 1
