-- The row is kept until its execute_at, a day from now.
{settlements},
ended AS (
  UPDATE {jobs} job SET status = 'failed', execute_at = {now} + 86400000
  FROM given WHERE {is_ours} RETURNING given.*
),
{send_messages}
