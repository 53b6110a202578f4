-- Claims at most `limit` jobs, which the queues that have any take in turns.
-- A job's data comes with it only while the reply is small, because the rows stay locked until the
-- reply has left. Otherwise its place has the envelope's end, for the counters.
turns AS (
  SELECT queue
  FROM unnest(%(queues)s::text[], %(counts)s::int[]) WITH ORDINALITY AS asked (queue, most, place),
    LATERAL (
      SELECT row_number() OVER () AS turn FROM (
        SELECT FROM {jobs} WHERE queue = asked.queue AND status = 'pending'
        ORDER BY score LIMIT least(asked.most, %(limit)s)
      ) waiting
    ) waiting
  ORDER BY turn, place LIMIT %(limit)s
),
locked AS (
  SELECT job.*, row_number() OVER running AS number, sum(size) OVER running AS bytes
  FROM (SELECT queue, count(*) AS share FROM turns GROUP BY queue) shares, LATERAL (
    SELECT id, queue, octet_length(data) AS size, {queued_at} AS queued_at FROM {jobs}
    WHERE queue = shares.queue AND status = 'pending'
    ORDER BY score LIMIT shares.share FOR UPDATE SKIP LOCKED
  ) job
  WINDOW running AS (ROWS UNBOUNDED PRECEDING)
),
claimed AS (
  UPDATE {jobs} job
  SET status = 'active', acquired_at = {now}, worker_id = %(before)s || locked.number || %(after)s
  FROM locked
  WHERE job.id = locked.id AND job.queue || '' = locked.queue
    AND locked.bytes - locked.size < %(most_bytes)s
  RETURNING locked.number, job.queue, job.id, worker_id, locked.size, locked.queued_at,
    locked.bytes <= %(inline_bytes)s AS is_whole,
    CASE WHEN locked.bytes <= %(inline_bytes)s THEN data ELSE {end} END AS text
)
