-- Ends claims that claims.sql found, unless they have been renewed or settled since. A job goes
-- back to the front of its queue or, given a new lease, stays active under that.
WITH unchanged AS (
  SELECT given.*, job.*
  FROM unnest(%(ids)s::text[], %(queues)s::text[], %(holders)s::text[], %(times)s::bigint[],
              %(tails)s::text[], %(leases)s::text[])
                AS given (id, queue, holder, time, tail, lease),
    LATERAL (
      SELECT {tail} AS stored FROM {jobs} job
      WHERE id = given.id AND queue || '' = given.queue AND status || '' = 'active'
        AND worker_id IS NOT DISTINCT FROM given.holder
          AND acquired_at IS NOT DISTINCT FROM given.time
      FOR UPDATE SKIP LOCKED
    ) job
)
UPDATE {jobs} job
SET status = CASE WHEN unchanged.lease IS NULL THEN 'pending' ELSE 'active' END,
    worker_id = unchanged.lease, acquired_at = CASE WHEN unchanged.lease IS NOT NULL THEN {now} END,
    score = {returned_score},
    data = CASE WHEN unchanged.tail = '' THEN data
      ELSE left(data, -length(unchanged.stored)) || unchanged.tail END
FROM unchanged WHERE job.id = unchanged.id AND job.queue || '' = unchanged.queue
RETURNING unchanged.lease
