-- The rounds of `fair_by`. fairness.py says how they are stored.

-- name: unsorted
-- The oldest of a queue's jobs that have no place in the rounds, with a running total of their
-- sizes. For a job that is too large to read, only the envelope's end is returned.
SELECT id, band, text, bytes FROM (
  SELECT *, sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS bytes FROM (
    SELECT job.*, priority * {priority_band} AS band FROM generate_series(0, {last_priority}) AS bands (priority),
    LATERAL (
      SELECT id, least(octet_length(data), %(max_bytes)s) AS size,
             CASE WHEN octet_length(data) <= %(max_bytes)s THEN data ELSE {end} END AS text
      FROM {jobs} job
      WHERE queue = %(queue)s AND status = 'pending'
        AND score >= bands.priority * {priority_band} + {earliest_time}
        AND score < (bands.priority + 1) * {priority_band}
      ORDER BY score LIMIT %(max_rows)s
    ) job LIMIT %(max_rows)s
  ) job
) job WHERE bytes - size < %(max_bytes)s

-- name: lock_rounds
-- Keeps any other worker from sorting this queue until the transaction ends.
SELECT pg_advisory_xact_lock(hashtextextended(%(rounds)s, 0))

-- name: closed_rounds
-- Part of the next two. For each band, the score at which its closed round starts. That is the
-- first round that has jobs. If none has, it is the last round that any key is remembered to have
-- had, or else the round before the first.
SELECT band, coalesce(
  (SELECT score - mod(score - bands.band, {round}) FROM {jobs}
   WHERE queue = %(queue)s AND status = 'pending'
     AND score >= bands.band + {first_round} AND score < bands.band + {earliest_time}
   ORDER BY score LIMIT 1),
  (SELECT score FROM {jobs}
   WHERE queue = %(rounds)s AND status = 'completed' AND score >= bands.band
     AND score < bands.band + {priority_band}
   ORDER BY score DESC LIMIT 1),
  band + {first_round} - {round}
) AS closed
FROM generate_series(0, {last_priority} * {priority_band}, {priority_band}) AS bands (band)

-- name: forget_rounds
-- Removes the rows of the keys whose last rounds are closed.
WITH bands AS MATERIALIZED ({closed_rounds})
DELETE FROM {jobs} job USING bands, LATERAL (
  SELECT id FROM {jobs}
  WHERE queue = %(rounds)s AND status = 'completed' AND score >= bands.band
    AND score <= bands.closed
  ORDER BY score LIMIT 2000
) old
WHERE job.id = ANY(ARRAY[old.id]) AND job.queue || '' = %(rounds)s
RETURNING 1

-- name: open_rounds
-- For each band: where its closed round starts, and the last place that is taken in its open round.
SELECT band, closed, coalesce((
  SELECT score - rounds.closed - {round} FROM {jobs}
  WHERE queue = %(queue)s AND status = 'pending'
    AND score >= rounds.closed + {round} AND score < rounds.closed + 2 * {round}
  ORDER BY score DESC LIMIT 1
), 0)
FROM ({closed_rounds} OFFSET 0) rounds

-- name: still_unsorted
-- Of these jobs, those that have not been claimed or sorted since they were read. Returns each
-- one's number in the list, and where its key's last round starts.
SELECT given.number,
       (SELECT score FROM {jobs} WHERE id = given.key AND queue || '' = %(rounds)s)
FROM unnest(%(ids)s::text[], %(keys)s::text[]) WITH ORDINALITY AS given (id, key, number), LATERAL (
  SELECT FROM {jobs}
  WHERE id = given.id AND queue || '' = %(queue)s AND status || '' = 'pending'
    AND mod(score, {priority_band}) >= {earliest_time}
  LIMIT 1
) job

-- name: sort
-- Gives jobs their new scores, and stores their keys' last rounds. The time at which a job was
-- queued moves to execute_at. Returns a row for each job that was still unsorted.
WITH remembered AS (
  INSERT INTO {jobs} (id, queue, status, data, score)
  SELECT key, %(rounds)s, 'completed', '', last_round
  FROM unnest(%(keys)s::text[], %(last_rounds)s::bigint[]) AS given (key, last_round)
  ON CONFLICT (id, queue) DO UPDATE SET score = excluded.score
),
placed AS MATERIALIZED (
  SELECT given.*, job.queued_at
  FROM unnest(%(ids)s::text[], %(scores)s::bigint[]) AS given (id, new_score), LATERAL (
    SELECT mod(score, {priority_band}) AS queued_at FROM {jobs}
    WHERE id = given.id AND queue || '' = %(queue)s AND status || '' = 'pending'
      AND mod(score, {priority_band}) >= {earliest_time}
    FOR UPDATE SKIP LOCKED
  ) job
)
UPDATE {jobs} job SET execute_at = placed.queued_at, score = placed.new_score
FROM placed WHERE job.id = ANY(ARRAY[placed.id]) AND job.queue || '' = %(queue)s
RETURNING 1
