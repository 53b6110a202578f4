-- For each limit: its permits, how many of those are starting, and the time. That is the clock's
-- and not the call's, since the call may have waited for a lock.
SELECT held.*, (extract(epoch FROM clock_timestamp()) * 1000)::bigint
FROM unnest(%(limits)s::text[]) AS asked (name), LATERAL (
  SELECT count(*), count(worker_id) FROM (
    SELECT worker_id, acquired_at FROM {jobs} WHERE queue = asked.name AND status = 'completed'
    ORDER BY score LIMIT %(most)s
  ) permit WHERE acquired_at > {now}
) held
