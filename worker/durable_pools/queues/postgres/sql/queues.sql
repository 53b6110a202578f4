-- The name of each queue that has a row, found by skipping from one to the next in an index.
WITH RECURSIVE found (name) AS (
  SELECT min(queue)::text FROM {jobs}
  UNION ALL
  SELECT (SELECT min(queue)::text FROM {jobs} WHERE queue > found.name) FROM found
  WHERE name IS NOT NULL
)
SELECT name FROM found WHERE name IS NOT NULL LIMIT %(most)s
