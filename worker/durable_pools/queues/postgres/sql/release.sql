-- A job's note is its new tail.
{settlements},
ended AS (
  UPDATE {jobs} job
  SET status = 'pending', worker_id = NULL, acquired_at = NULL, score = {returned_score},
      data = CASE WHEN given.note = '' THEN data ELSE left(data, -length({tail})) || given.note END
  FROM given WHERE {is_ours} RETURNING given.*
),
{send_messages}
