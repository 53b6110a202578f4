-- A claim that also gives each job a permit from every limit that is paired with its queue.
WITH {claim_rows},
permits AS (
  INSERT INTO {jobs} (id, queue, status, data, worker_id, acquired_at)
  SELECT worker_id, name, 'completed', '', 'starting', {now} + %(life_ms)s
  FROM claimed JOIN unnest(%(limited)s::text[], %(limits)s::text[])
    AS pair (queue, name) USING (queue)
)
SELECT * FROM claimed
