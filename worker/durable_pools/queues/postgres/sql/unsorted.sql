-- The first of a queue's jobs that have no place in the rounds, with a running total of their
-- sizes. Of a job that is too large to read there is only the end.
SELECT id, band, text, bytes FROM (
  SELECT *, sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS bytes FROM (
    SELECT job.*, priority * {band} AS band FROM generate_series(0, 10) AS bands (priority),
    LATERAL (
      SELECT id, least(octet_length(data), %(most_bytes)s) AS size,
             CASE WHEN octet_length(data) <= %(most_bytes)s THEN data ELSE {end} END AS text
      FROM {jobs} job
      WHERE queue = %(queue)s AND status = 'pending'
        AND score >= bands.priority * {band} + {earliest_time}
        AND score < (bands.priority + 1) * {band}
      ORDER BY score LIMIT %(most)s
    ) job LIMIT %(most)s
  ) job
) job WHERE bytes - size < %(most_bytes)s
