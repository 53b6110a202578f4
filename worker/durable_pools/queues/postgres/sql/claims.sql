-- The claims on these queues: those whose tokens start with `holder` or, with no holder, those
-- that have run out. None has run out if the call comes after `latest`: one that has waited out a
-- frozen server would find that they all had, before their holders had the chance to renew them.
SELECT job.* FROM unnest(%(queues)s::text[]) AS asked (name), LATERAL (
  SELECT queue, id, worker_id, acquired_at, octet_length(data), {end} FROM {jobs} job
  WHERE queue = asked.name AND status = 'active' AND CASE
    WHEN %(holder)s <> '' THEN starts_with(worker_id, %(holder)s)
    ELSE coalesce(acquired_at, 0) < {now} - coalesce({lease_ms}, %(peer_ms)s)
      AND {now} <= %(latest)s END
  ORDER BY execute_at LIMIT %(most)s
) job
