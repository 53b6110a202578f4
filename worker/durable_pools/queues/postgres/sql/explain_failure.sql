-- Goes before fail.sql where the table has these two columns. A job's note is the reason.
{settlements}
UPDATE {jobs} job SET error = given.note, finished_at = {now} FROM given WHERE {is_ours}
RETURNING 1
