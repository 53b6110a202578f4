-- For each queue: how many jobs are pending, up to its count.
SELECT (SELECT count(*) FROM (
  SELECT FROM {jobs} WHERE queue = asked.name AND status = 'pending' ORDER BY score LIMIT asked.most
) job)
FROM unnest(%(queues)s::text[], %(counts)s::int[]) AS asked (name, most)
