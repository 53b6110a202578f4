-- Whole queues: adding jobs to them, reading them, and taking jobs that need no lease.

-- name: add
-- Queues jobs. `start` is the envelope up to its time of creation. Jobs with equal scores have no
-- order, so one that `keeps_order` gets a higher score than any other in its queue.
WITH added AS (
  INSERT INTO {jobs} (id, queue, status, score, data)
  SELECT id, queue, 'pending',
         greatest(coalesce(priority, {default_priority}) * {priority_band} + {now}, CASE WHEN keeps_order
           THEN (
           SELECT score FROM {jobs}
           WHERE queue = message.queue AND status = 'pending' AND score IS NOT NULL
           ORDER BY score DESC LIMIT 1
         ) END) + CASE WHEN keeps_order THEN number ELSE 0 END,
         start || {now} || coalesce(',"priority":' || priority, '') || '}'
  FROM unnest(%(ids)s::text[], %(queues)s::text[], {starts_array}, %(priorities)s::int[],
              %(keep_order)s::bool[])
    WITH ORDINALITY AS message (id, queue, start, priority, keeps_order, number)
)
SELECT

-- name: starts_array
-- An expression: the texts of the Payloads `starts`. As a subquery, the planner does not read it.
(SELECT string_to_array(current_setting(%(starts)s), {separator}))

-- name: has_more_than
-- Returns a row if the queue has more than `count` pending jobs.
SELECT FROM {jobs} WHERE queue = %(queue)s AND status = 'pending'
ORDER BY score OFFSET %(count)s LIMIT 1

-- name: collect
-- Takes envelopes from a queue that has one reader, and so needs no leases.
WITH taken AS (
  DELETE FROM {jobs} job USING (
    SELECT id FROM {jobs} WHERE queue = %(queue)s AND status = 'pending'
    ORDER BY score LIMIT %(max_rows)s FOR UPDATE SKIP LOCKED
  ) first
  WHERE job.id = ANY(ARRAY[first.id]) AND job.queue || '' = %(queue)s
  RETURNING data
)
SELECT data FROM taken

-- name: retract
-- Removes our messages from the registrations queue, which some engines never read. It removes
-- those with these ids, and those of any of our senders that is long gone.
DELETE FROM {jobs} job USING (
  SELECT unnest(%(ids)s::text[]) AS id
  UNION ALL
  SELECT id FROM (
    SELECT id FROM {jobs}
    WHERE queue = %(queue)s AND status = 'pending'
      AND score < {default_priority} * {priority_band} + {now} - %(stale_ms)s
    ORDER BY score LIMIT 100 FOR UPDATE SKIP LOCKED
  ) stale WHERE starts_with(id, %(id_prefix)s)
) old
WHERE job.id = ANY(ARRAY[old.id]) AND job.queue || '' = %(queue)s AND job.status || '' = 'pending'
RETURNING 1

-- name: look
-- For each queue: whether a job is pending, and when its first delayed job is due.
SELECT name,
       (SELECT true FROM {jobs} WHERE queue = asked.name AND status = 'pending'
       ORDER BY score LIMIT 1),
       (SELECT execute_at FROM {jobs} WHERE queue = asked.name AND status = 'delayed'
        ORDER BY execute_at LIMIT 1),
       {now}
FROM unnest(%(queues)s::text[]) AS asked (name)

-- name: observe
-- Reads many queues. A tenant can write any number of rows, so no count goes past `max_rows`.
SELECT waiting.count, delayed.*, oldest.time, active.count, holders.*
FROM unnest(%(queues)s::text[], %(aheads)s::bigint[], %(peers)s::bigint[])
    AS asked (name, ahead_ms, peer_ms),
  LATERAL (
    SELECT count(*) FROM (
      SELECT FROM {jobs} WHERE queue = asked.name AND status = 'pending'
      ORDER BY score LIMIT %(max_rows)s
    ) job
  ) waiting,
  LATERAL (
    SELECT count(*), count(*) FILTER (WHERE execute_at <= {now}),
           count(*) FILTER (WHERE execute_at <= {now} + ahead_ms)
    FROM (
      SELECT execute_at FROM {jobs} WHERE queue = asked.name AND status = 'delayed'
      ORDER BY execute_at LIMIT %(max_rows)s
    ) job
  ) delayed,
  LATERAL ( -- of the first job of each priority, and of those that `fair_by` has sorted
    SELECT min(time) AS time FROM (
      SELECT time
      FROM generate_series(0, CASE WHEN waiting.count > 0 THEN {last_priority} ELSE -1 END) AS bands (priority),
      LATERAL (
        SELECT {queued_at} AS time FROM {jobs}
        WHERE queue = asked.name AND status = 'pending'
          AND score >= bands.priority * {priority_band} + {earliest_time}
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
      ORDER BY execute_at LIMIT %(max_rows)s
    ) job
  ) active,
  LATERAL ( -- the holder '' has the jobs whose leases have run out
    SELECT array_agg(holder), array_agg(count) FROM (
      SELECT holder, count(*) FROM (
        SELECT CASE WHEN coalesce(acquired_at, 0) < {now} - coalesce({lease_ms}, asked.peer_ms)
               THEN '' ELSE coalesce(substring(worker_id FROM '{holder_regex}'), '{foreign_holder}')
               END AS holder
        FROM {jobs} job WHERE active.count > 0 AND queue = asked.name AND status = 'active'
        ORDER BY execute_at LIMIT %(max_active)s
      ) job GROUP BY holder
    ) counted
  ) holders

-- name: queues
-- The name of each queue that has a row, found by skipping from one to the next in an index.
WITH RECURSIVE found (name) AS (
  SELECT (SELECT queue FROM {jobs} ORDER BY queue LIMIT 1)::text
  UNION ALL
  SELECT (SELECT queue FROM {jobs} WHERE queue > found.name ORDER BY queue LIMIT 1)::text FROM found
  WHERE name IS NOT NULL
)
SELECT name FROM found WHERE name IS NOT NULL LIMIT %(max_rows)s
