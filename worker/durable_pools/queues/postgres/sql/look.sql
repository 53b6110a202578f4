-- For each queue: whether a job is pending, and when its first delayed job is due.
SELECT name,
       (SELECT true FROM {jobs} WHERE queue = asked.name AND status = 'pending'
       ORDER BY score LIMIT 1),
       (SELECT execute_at FROM {jobs} WHERE queue = asked.name AND status = 'delayed'
        ORDER BY execute_at LIMIT 1),
       {now}
FROM unnest(%(queues)s::text[]) AS asked (name)
