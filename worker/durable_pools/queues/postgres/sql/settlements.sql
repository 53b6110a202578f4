-- One statement for each Action, which has the Action's name.

-- name: settlements
-- The start of each Action's statement. A job that is handed back is given its envelope's new tail.
WITH given AS (
  SELECT *
  FROM unnest(%(ids)s::text[], %(queues)s::text[], %(leases)s::text[], %(tails)s::text[],
              %(message_ids)s::text[], %(targets)s::text[], {starts_array})
    WITH ORDINALITY AS given (id, queue, lease, tail, message_id, target, start, number)
)

-- name: send_messages
-- The end of each Action's statement. For each claim that has ended, it queues any message and
-- returns the settlement's number.
sent AS (
  INSERT INTO {jobs} (id, queue, status, score, data)
  SELECT message_id, target, 'pending', {default_priority} * {priority_band} + {now}, start || {now} || '}'
  FROM ended WHERE target <> ''
)
SELECT number FROM ended

-- name: complete
{settlements},
ended AS (DELETE FROM {jobs} job USING given WHERE {is_ours} RETURNING given.*),
{send_messages}

-- name: fail
-- The row is kept until its execute_at, a day from now.
{settlements},
ended AS (
  UPDATE {jobs} job SET status = 'failed', execute_at = {now} + {failed_job_ttl_ms}
  FROM given WHERE {is_ours} RETURNING given.*
),
{send_messages}

-- name: explain_failure
-- Goes before `fail`, if the table has these two columns. `reasons` is a Payloads.
UPDATE {jobs} job SET error = given.reason, finished_at = {now}
FROM unnest(%(ids)s::text[], %(queues)s::text[], %(leases)s::text[],
            (SELECT string_to_array(current_setting(%(reasons)s), {separator})))
  AS given (id, queue, lease, reason)
WHERE {is_ours}
RETURNING 1

-- name: release
{settlements},
ended AS (
  UPDATE {jobs} job
  SET status = 'pending', worker_id = NULL, acquired_at = NULL, score = {returned_score},
      data = CASE WHEN given.tail = '' THEN data ELSE left(data, -length({tail})) || given.tail END
  FROM given WHERE {is_ours} RETURNING given.*
),
{send_messages}

-- name: delay
{settlements},
ended AS (
  UPDATE {jobs} job
  SET status = 'delayed', worker_id = NULL, acquired_at = NULL, score = NULL,
      execute_at = {now} + (%(delays)s::bigint[])[given.number],
      data = CASE WHEN given.tail = '' THEN data ELSE left(data, -length({tail})) || given.tail END
  FROM given WHERE {is_ours} RETURNING given.*
),
{send_messages}

-- name: returned_score
-- An expression: the score of a job that is handed back. If it had a place in the rounds of
-- `fair_by`, it goes before all rounds. Otherwise it goes before the jobs of its own millisecond.
CASE WHEN score IS NULL THEN {default_priority} * {priority_band} + {now}
     WHEN mod(score, {priority_band}) >= {earliest_time} THEN score - 1
     ELSE score - mod(score, {priority_band}) + mod(score, {priority_band}) / {round} END

-- name: forget_failed
-- Removes the jobs that we failed over a day ago. The adapter's own have no execute_at.
DELETE FROM {jobs} job USING unnest(%(queues)s::text[]) AS asked (name), LATERAL (
  SELECT id FROM {jobs} WHERE queue = asked.name AND status = 'failed' AND execute_at < {now}
  ORDER BY execute_at LIMIT 1000 FOR UPDATE SKIP LOCKED
) old
WHERE job.id = ANY(ARRAY[old.id]) AND job.queue || '' = asked.name
RETURNING 1
