-- Following a run: the search for its jobs, and the records of its failures.

-- name: search
-- Each row is a FoundJob. The last waiting job that may be looked at is returned in any case, which
-- shows that there may be more.
(SELECT 'waiting', job.start, job.queued, job.place, 0::bigint, '' FROM (
   SELECT left(data, %(length)s) AS start, {queued_at} AS queued, row_number() OVER (ORDER BY score ROWS UNBOUNDED PRECEDING) AS place
   FROM {jobs} WHERE queue = %(queue)s AND status = 'pending' ORDER BY score LIMIT %(max_rows)s
 ) job WHERE {is_wanted} OR job.place = %(max_rows)s LIMIT %(most)s)
UNION ALL
(SELECT 'delayed', job.start, 0, 0, job.due, '' FROM (
   SELECT left(data, %(length)s) AS start, coalesce(execute_at, 0) AS due
   FROM {jobs} WHERE queue = %(queue)s AND status = 'delayed' ORDER BY execute_at LIMIT %(max_rows)s
 ) job WHERE {is_wanted} LIMIT %(most)s)
UNION ALL
(SELECT 'active', job.start, 0, 0, 0, job.lease FROM (
   SELECT left(data, %(length)s) AS start,
          CASE WHEN coalesce(acquired_at, 0) < {now} - coalesce({lease_ms}, %(peer_ms)s) THEN ''
          ELSE coalesce(substring(worker_id FROM '{holder_regex}'), '{foreign_holder}') END AS lease
   FROM {jobs} job WHERE queue = %(queue)s AND status = 'active' ORDER BY execute_at LIMIT %(max_rows)s
 ) job WHERE {is_wanted} LIMIT %(most)s)

-- name: is_wanted
-- An expression: whether `job.start` has any of the Payloads `texts`.
EXISTS (
  SELECT FROM unnest((SELECT string_to_array(current_setting(%(texts)s), {separator}))) AS wanted (text)
  WHERE strpos(job.start, wanted.text) > 0
)

-- name: put_failures
WITH put AS (
  INSERT INTO {jobs} (id, queue, status, data, execute_at)
  SELECT given.id, given.queue, 'completed', given.record, {now} + %(ttl_ms)s
  FROM unnest(%(ids)s::text[], %(queues)s::text[],
              (SELECT string_to_array(current_setting(%(records)s), {separator})))
    AS given (id, queue, record)
  ON CONFLICT (id, queue) DO NOTHING
)
SELECT

-- name: failures
SELECT asked.home, record.id FROM unnest(%(homes)s::text[]) AS asked (home), LATERAL (
  SELECT id FROM {jobs} WHERE queue = asked.home AND status = 'completed'
  ORDER BY execute_at LIMIT %(most)s
) record

-- name: remove_failures
-- Several workers may remove the same rows at once, and none waits for another.
DELETE FROM {jobs} job USING unnest(%(ids)s::text[], %(queues)s::text[]) AS given (id, queue), LATERAL (
  SELECT id FROM {jobs} WHERE id = given.id AND queue || '' = given.queue FOR UPDATE SKIP LOCKED
) old
WHERE job.id = ANY(ARRAY[old.id]) AND job.queue || '' = given.queue
RETURNING 1
