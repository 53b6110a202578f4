-- Reads many queues. A tenant can write any number of rows, so no count goes past `most`.
SELECT waiting.count, delayed.*, oldest.time, active.count, holders.*
FROM unnest(%(queues)s::text[], %(aheads)s::bigint[], %(peers)s::bigint[])
    AS asked (name, ahead_ms, peer_ms),
  LATERAL (
    SELECT count(*) FROM (
      SELECT FROM {jobs} WHERE queue = asked.name AND status = 'pending'
      ORDER BY score LIMIT %(most)s
    ) job
  ) waiting,
  LATERAL (
    SELECT count(*), count(*) FILTER (WHERE execute_at <= {now}),
           count(*) FILTER (WHERE execute_at <= {now} + ahead_ms)
    FROM (
      SELECT execute_at FROM {jobs} WHERE queue = asked.name AND status = 'delayed'
      ORDER BY execute_at LIMIT %(most)s
    ) job
  ) delayed,
  LATERAL ( -- of the first job of each priority, and of those that `fair_by` has sorted
    SELECT min(time) AS time FROM (
      SELECT time
      FROM generate_series(0, CASE WHEN waiting.count > 0 THEN 10 ELSE -1 END) AS bands (priority),
      LATERAL (
        SELECT {queued_at} AS time FROM {jobs}
        WHERE queue = asked.name AND status = 'pending'
          AND score >= bands.priority * {band} + {earliest_time}
        ORDER BY score LIMIT 1
      ) job
      UNION ALL (
        SELECT execute_at FROM {jobs}
        WHERE waiting.count > 0 AND queue = asked.name AND status = 'pending'
        ORDER BY execute_at LIMIT 1
      )
    ) times
  ) oldest,
  LATERAL (
    SELECT count(*) FROM (
      SELECT FROM {jobs} WHERE queue = asked.name AND status = 'active'
      ORDER BY execute_at LIMIT %(most)s
    ) job
  ) active,
  LATERAL ( -- the holder '' has the jobs whose leases have run out
    SELECT array_agg(holder), array_agg(count) FROM (
      SELECT holder, count(*) FROM (
        SELECT CASE WHEN coalesce(acquired_at, 0) < {now} - coalesce({lease_ms}, asked.peer_ms)
               THEN '' ELSE coalesce(substring(worker_id FROM '^[^:]+:[0-9]{13}:'), 'other')
               END AS holder
        FROM {jobs} job WHERE active.count > 0 AND queue = asked.name AND status = 'active'
        ORDER BY execute_at LIMIT %(most_active)s
      ) job GROUP BY holder
    ) counted
  ) holders
