{settlements},
ended AS (DELETE FROM {jobs} job USING given WHERE {is_ours} RETURNING given.*),
{send_messages}
