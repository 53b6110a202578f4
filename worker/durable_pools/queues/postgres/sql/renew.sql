-- Extends leases, and stores each job's `tail`, which has the stalls that its worker has counted.
-- A pending job is taken again if its counters show that nobody has claimed it since: a sweep has
-- requeued it, or a failover has lost our claim. A row that another call has locked is not waited
-- for, so nothing holds this up. Returns each job's outcome.
WITH given AS (
  SELECT *
  FROM unnest(%(ids)s::text[], %(queues)s::text[], %(leases)s::text[], %(receipts)s::text[],
              %(tails)s::text[], %(swept)s::text[], %(released)s::text[])
    WITH ORDINALITY AS given (id, queue, lease, receipt, tail, swept, released, number)
),
ours AS (
  SELECT given.*, job.* FROM given, LATERAL (
    SELECT CASE WHEN status = 'pending' OR given.tail <> given.receipt THEN {tail}
      ELSE given.tail END AS stored
    FROM {jobs} job
    WHERE id = given.id AND queue || '' = given.queue AND CASE status
      WHEN 'active' THEN worker_id = given.lease
      WHEN 'pending' THEN given.receipt <> ''
        AND {tail} IN (given.receipt, given.tail, given.swept) END
    FOR UPDATE SKIP LOCKED
  ) job
),
renewed AS (
  UPDATE {jobs} job
  SET status = 'active', worker_id = ours.lease, acquired_at = {now},
      data = CASE WHEN ours.stored = ours.tail THEN data
        ELSE left(data, -length(ours.stored)) || ours.tail END
  FROM ours WHERE job.id = ours.id AND job.queue || '' = ours.queue
)
SELECT number, CASE WHEN number IN (SELECT number FROM ours) THEN 'done' ELSE coalesce((
  SELECT CASE
    WHEN status = 'active' THEN CASE WHEN worker_id = given.lease THEN 'done' ELSE 'taken' END
    WHEN status IN ('pending', 'delayed') AND {tail} <> given.released THEN 'taken' END
  FROM {jobs} job WHERE id = given.id AND queue || '' = given.queue
), 'gone') END
FROM given
