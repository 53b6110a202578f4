-- Claiming jobs, and renewing and ending their leases.

-- name: promote
-- Makes the delayed jobs that are due pending, as if they had been queued when they fell due. One
-- with a note has had its turn, and so goes back to the time at which it was first queued.
WITH due AS (
  SELECT due.* FROM unnest(%(queues)s::text[]) AS asked (name), LATERAL (
    SELECT id, queue FROM {jobs}
    WHERE queue = asked.name AND status = 'delayed' AND execute_at <= {now}
    ORDER BY execute_at LIMIT 100 FOR UPDATE SKIP LOCKED
  ) due
)
UPDATE {jobs} job
SET status = 'pending', execute_at = NULL,
    score = coalesce(substring({tail} FROM '^,"poolNote".*"createdAt": ?([0-9]{13})')::bigint,
                     greatest(execute_at, 0)) + {priority_band} * coalesce(
      substring({tail} FROM '"priority": ?([0-9]{1,2})')::int, {default_priority})
FROM due WHERE job.id = ANY(ARRAY[due.id]) AND job.queue || '' = due.queue
RETURNING 1

-- name: claim_rows
-- Part of `claim` and `claim_with_permits`. It claims at most `max_jobs` jobs, and the queues that
-- have jobs take turns. The rows stay locked until the reply has been sent, so a job's data is
-- returned only while the reply is small. After that, only the envelope's end is returned, which
-- has the counters.
turns AS (
  SELECT queue, home
  FROM unnest(%(queues)s::text[], %(homes)s::text[], %(counts)s::int[])
    WITH ORDINALITY AS asked (queue, home, most, place),
    LATERAL (
      SELECT row_number() OVER () AS turn FROM (
        SELECT FROM {jobs} WHERE queue = asked.queue AND status = 'pending'
        ORDER BY score LIMIT least(asked.most, %(max_jobs)s)
      ) waiting
    ) waiting
  ORDER BY turn, place LIMIT %(max_jobs)s
),
locked AS (
  SELECT job.*, shares.is_marked, row_number() OVER running AS number, sum(size) OVER running AS bytes
  FROM (
    SELECT queue, count(*) AS share, {has_checkpoints} AS is_marked FROM turns GROUP BY queue, home
  ) shares, LATERAL (
    SELECT id, queue, octet_length(data) AS size, {queued_at} AS queued_at FROM {jobs}
    WHERE queue = shares.queue AND status = 'pending'
    ORDER BY score LIMIT shares.share FOR UPDATE SKIP LOCKED
  ) job
  WINDOW running AS (ROWS UNBOUNDED PRECEDING)
),
claimed AS (
  UPDATE {jobs} job
  SET status = 'active', acquired_at = {now}, worker_id = %(token_prefix)s || locked.number || %(token_suffix)s
  FROM locked
  WHERE job.id = ANY(ARRAY[locked.id]) AND job.queue || '' = locked.queue
    AND locked.bytes - locked.size < %(max_bytes)s
  RETURNING locked.number, job.queue, job.id, worker_id, locked.size, locked.queued_at, locked.is_marked,
    locked.bytes <= %(inline_bytes)s AS is_whole,
    CASE WHEN locked.bytes <= %(inline_bytes)s THEN data ELSE {end} END AS text
)

-- name: claim
WITH {claim_rows}
SELECT * FROM claimed

-- name: claim_with_permits
-- A claim that also gives each job a permit from every limit that is paired with its queue.
WITH {claim_rows},
permits AS (
  INSERT INTO {jobs} (id, queue, status, data, worker_id, acquired_at)
  SELECT worker_id, name, 'completed', '', 'starting', {now} + %(ttl_ms)s
  FROM claimed JOIN unnest(%(limited)s::text[], %(limits)s::text[])
    AS pair (queue, name) USING (queue)
)
SELECT * FROM claimed

-- name: queued_at
-- An expression: when a pending job was queued. If `fair_by` has changed the job's score, that time
-- is in execute_at.
coalesce(CASE WHEN mod(score, {priority_band}) >= {earliest_time} THEN mod(score, {priority_band})
  ELSE execute_at END,
         {now})

-- name: data
-- The envelopes of claimed jobs. One that is over `max_bytes` is cut short.
SELECT given.lease, CASE WHEN octet_length(data) > %(max_bytes)s THEN left(data, %(cut)s)
  ELSE data END
FROM unnest(%(ids)s::text[], %(queues)s::text[], %(leases)s::text[]) AS given (id, queue, lease),
  LATERAL (SELECT data FROM {jobs} WHERE id = given.id AND queue || '' = given.queue LIMIT 1) job

-- name: locked
-- For each job, by its number in the list: whether another session has locked its row.
SELECT given.number, coalesce(
  (SELECT false FROM {jobs} WHERE id = given.id AND queue || '' = given.queue FOR UPDATE SKIP LOCKED),
  (SELECT true FROM {jobs} WHERE id = given.id AND queue || '' = given.queue),
  false)
FROM unnest(%(ids)s::text[], %(queues)s::text[]) WITH ORDINALITY AS given (id, queue, number)

-- name: renew
-- Extends leases, and returns each job's outcome. It also stores each job's `tail`, which has its
-- worker's note and count of stalls. A pending job is taken again if its counters show that nobody
-- has claimed it since: either a sweep has requeued it, or a failover has lost our claim. It does
-- not wait for a row that another call has locked, so nothing can hold it up.
WITH given AS (
  SELECT *
  FROM unnest(%(ids)s::text[], %(queues)s::text[], %(leases)s::text[], %(receipts)s::text[],
              %(counted)s::text[], %(tails)s::text[], %(swept)s::text[], %(released)s::text[])
    WITH ORDINALITY AS given (id, queue, lease, receipt, counted, tail, swept, released, number)
),
ours AS (
  SELECT given.*, job.* FROM given, LATERAL (
    SELECT CASE WHEN status = 'pending' OR given.tail <> given.receipt THEN {tail}
      ELSE given.tail END AS stored
    FROM {jobs} job
    WHERE id = given.id AND queue || '' = given.queue AND CASE status
      WHEN 'active' THEN worker_id = given.lease
      WHEN 'pending' THEN given.receipt <> ''
        AND {counters} IN (given.receipt, given.counted, given.swept) END
    FOR UPDATE SKIP LOCKED
  ) job
),
renewed AS (
  UPDATE {jobs} job
  SET status = 'active', worker_id = ours.lease, acquired_at = {now},
      data = CASE WHEN ours.stored = ours.tail THEN data
        ELSE left(data, -length(ours.stored)) || ours.tail END
  FROM ours WHERE job.id = ANY(ARRAY[ours.id]) AND job.queue || '' = ours.queue
)
SELECT number, CASE WHEN number IN (SELECT number FROM ours) THEN 'done' ELSE coalesce((
  SELECT CASE
    WHEN status = 'active' THEN CASE WHEN worker_id = given.lease THEN 'done' ELSE 'taken' END
    WHEN status IN ('pending', 'delayed') AND coalesce({counters}, '') <> given.released THEN 'taken' END
  FROM {jobs} job WHERE id = given.id AND queue || '' = given.queue
), 'gone') END
FROM given

-- name: find_claims
-- The claims on these queues whose lease tokens start with `holder`. If `holder` is empty, it finds
-- the claims that have run out, unless the call comes after `latest`: see `max_sweep_delay_ms` in
-- options.py.
SELECT job.* FROM unnest(%(queues)s::text[]) AS asked (name), LATERAL (
  SELECT queue, id, worker_id, acquired_at, octet_length(data), {end} FROM {jobs} job
  WHERE queue = asked.name AND status = 'active' AND CASE
    WHEN %(holder)s <> '' THEN starts_with(worker_id, %(holder)s)
    ELSE coalesce(acquired_at, 0) < {now} - coalesce({lease_ms}, %(peer_ms)s)
      AND {now} <= %(latest)s END
  ORDER BY execute_at LIMIT %(max_rows)s
) job

-- name: take_back
-- Ends claims that `find_claims` found, unless they have been renewed or settled since. A job goes
-- back to the front of its queue. If it is given a new lease, it stays active under that instead.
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
FROM unchanged WHERE job.id = ANY(ARRAY[unchanged.id]) AND job.queue || '' = unchanged.queue
RETURNING unchanged.lease
