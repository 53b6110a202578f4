-- The calls of Backlog: see queues/backlog.py.
--
-- A queue's record of ended runs is a queue of `completed` rows. A row's score is that of its Ending,
-- and its data is the run id as JSON.

-- name: has_any_job
-- An expression: whether the queue `asked.name` has a job that is waiting, delayed or active.
coalesce(
  (SELECT true FROM {jobs} WHERE queue = asked.name AND status = 'pending' ORDER BY score LIMIT 1),
  (SELECT true FROM {jobs} WHERE queue = asked.name AND status = 'delayed' ORDER BY execute_at LIMIT 1),
  (SELECT true FROM {jobs} WHERE queue = asked.name AND status = 'active' ORDER BY execute_at LIMIT 1),
  false)

-- name: record_endings
-- Every writer takes the rows in the same order, so that two cannot deadlock. Each record also gets a
-- row in our own queue, with whose expiry `expire_values` removes it.
WITH busy AS (
  SELECT asked.* FROM unnest(%(queues)s::text[], %(records)s::text[], %(owners)s::text[])
    AS asked (name, record, owner)
  WHERE {has_any_job}
),
expiry AS (
  INSERT INTO {jobs} (id, queue, status, data, worker_id, acquired_at)
  SELECT record, owner, 'completed', '{}', record, {now} + %(ttl_ms)s FROM busy
  ON CONFLICT (id, queue) DO NOTHING
),
added AS (
  INSERT INTO {jobs} AS job (id, queue, status, data, score)
  SELECT given.id, busy.record, 'completed', given.run, given.score
  FROM busy, unnest(%(ids)s::text[], %(runs)s::text[], %(scores)s::bigint[]) AS given (id, run, score)
  ORDER BY busy.record, given.id
  ON CONFLICT (id, queue) DO UPDATE SET score = excluded.score WHERE job.score < excluded.score
)
SELECT

-- name: forget_endings
DELETE FROM {jobs} job
WHERE job.id = ANY(%(ids)s::text[]) AND job.queue || '' = ANY(%(records)s::text[])
RETURNING 1

-- name: ended_runs
SELECT data, score FROM {jobs}
WHERE queue = %(record)s AND status = 'completed' AND score IS NOT NULL ORDER BY score

-- name: trim_records
-- Returns each queue with its horizon. A job's time is read from the end of its envelope, and one
-- that is too large to read cheaply counts as not seen.
WITH horizons AS (
  SELECT asked.*, least({now}, seen.oldest, CASE WHEN seen.is_partial THEN {now} - %(unsure_ms)s END)
    - %(margin_ms)s AS horizon
  FROM unnest(%(queues)s::text[], %(records)s::text[], %(owners)s::text[]) AS asked (name, record, owner),
  LATERAL (
    SELECT min(queued.time) AS oldest,
           count(*) >= %(sample)s OR count(*) > count(queued.time) AS is_partial
    FROM (
      (SELECT data FROM {jobs} WHERE queue = asked.name AND status = 'pending'
       ORDER BY score LIMIT %(sample)s)
      UNION ALL
      (SELECT data FROM {jobs} WHERE queue = asked.name AND status = 'delayed'
       ORDER BY execute_at LIMIT %(sample)s)
      UNION ALL
      (SELECT data FROM {jobs} WHERE queue = asked.name AND status = 'active'
       ORDER BY execute_at LIMIT %(sample)s)
    ) job, LATERAL (
      SELECT CASE WHEN octet_length(job.data) <= 65536
        THEN substring({end} FROM '"createdAt": ?([0-9]{13})[^{}]*}[^{}]*$')::bigint END AS time
    ) queued
  ) seen
),
trimmed AS (
  DELETE FROM {jobs} job USING horizons, LATERAL (
    SELECT id FROM {jobs} WHERE queue = horizons.record AND status = 'completed' AND score < 2 * horizons.horizon
    ORDER BY score LIMIT 50000 FOR UPDATE SKIP LOCKED
  ) old
  WHERE job.id = ANY(ARRAY[old.id]) AND job.queue || '' = horizons.record
),
kept AS (
  UPDATE {jobs} job SET acquired_at = {now} + %(ttl_ms)s FROM horizons
  WHERE job.id = ANY(ARRAY[horizons.record]) AND job.queue || '' = horizons.owner
)
SELECT name, horizon FROM horizons

-- name: take_turn
-- The lock is a row of our own, which can be taken once it has expired.
WITH asked AS (
  SELECT asked.* FROM unnest(%(queues)s::text[], %(locks)s::text[], %(owners)s::text[]) AS asked (name, lock, owner)
  WHERE {has_any_job}
),
locked AS (
  INSERT INTO {jobs} AS job (id, queue, status, data, worker_id, acquired_at)
  SELECT lock, owner, 'completed', '{}', lock, {now} + %(lock_ms)s FROM asked ORDER BY lock
  ON CONFLICT (id, queue) DO UPDATE SET acquired_at = excluded.acquired_at WHERE job.acquired_at <= {now}
  RETURNING job.id
)
SELECT asked.name, waiting.id FROM asked JOIN locked ON locked.id = asked.lock, LATERAL (
  SELECT * FROM (
    (SELECT id, {queued_at} AS time FROM {jobs} WHERE queue = asked.name AND status = 'pending'
     ORDER BY score LIMIT %(most)s)
    UNION ALL
    (SELECT id, 0 FROM {jobs} WHERE queue = asked.name AND status = 'delayed'
     ORDER BY execute_at LIMIT %(most)s)
  ) job LIMIT %(most)s
) waiting
WHERE waiting.time <= {now} - %(min_wait_ms)s

-- name: starts
SELECT job.* FROM unnest(%(ids)s::text[]) AS given (id), LATERAL (
  SELECT id, left(data, %(length)s) FROM {jobs} WHERE id = given.id AND queue || '' = %(queue)s LIMIT 1
) job

-- name: first
SELECT left(data, %(length)s) FROM {jobs} WHERE queue = %(queue)s AND status = 'pending'
ORDER BY score LIMIT 1
