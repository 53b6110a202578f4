-- Gives these jobs their places, unless they have been claimed or sorted since they were read. One
-- with no key has been claimed before, and goes first. Returns a row for each that has been placed.
WITH bands AS MATERIALIZED (
  SELECT band, closed, closed + {round} AS open, coalesce((
    SELECT score - rounds.closed - {round} FROM {jobs}
    WHERE queue = %(queue)s AND status = 'pending'
      AND score >= rounds.closed + {round} AND score < rounds.closed + 2 * {round}
    ORDER BY score DESC LIMIT 1
  ), 0) AS last_place
  FROM ({closed_rounds} OFFSET 0) rounds
),
given AS MATERIALIZED (
  SELECT given.*, job.queued_at,
         (SELECT score FROM {jobs} WHERE id = given.key AND queue || '' = %(rounds)s) AS last_round
  FROM unnest(%(ids)s::text[], %(bands)s::bigint[], %(keys)s::text[])
      WITH ORDINALITY AS given (id, band, key, number),
    LATERAL (
      SELECT score - given.band AS queued_at FROM {jobs}
      WHERE id = given.id AND queue || '' = %(queue)s AND status || '' = 'pending'
        AND score - given.band >= {earliest_time}
      FOR UPDATE SKIP LOCKED
    ) job
),
placed AS MATERIALIZED (
  SELECT * FROM (
    SELECT *, greatest(closed, last_round)
      + {round} * row_number() OVER (PARTITION BY key ORDER BY number) AS round
    FROM given JOIN bands USING (band)
  ) job WHERE key IS NULL OR round + {round} <= band + {earliest_time}
),
remembered AS (
  INSERT INTO {jobs} (id, queue, status, data, score)
  SELECT key, %(rounds)s, 'completed', '', max(round) FROM placed WHERE key IS NOT NULL GROUP BY key
  ON CONFLICT (id, queue) DO UPDATE SET score = excluded.score
)
UPDATE {jobs} job
SET execute_at = placed.queued_at, score = CASE
  WHEN placed.key IS NULL THEN placed.band + placed.number
  WHEN placed.round = placed.open
    THEN placed.round + least(placed.last_place + placed.number, {round} - 1)
  ELSE placed.round END
FROM placed WHERE job.id = placed.id AND job.queue || '' = %(queue)s
RETURNING 1
