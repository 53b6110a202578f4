-- The keys of our own rows that start with `start`.
SELECT worker_id FROM {jobs}
WHERE queue = %(queue)s AND starts_with(worker_id, %(start)s) AND acquired_at > {now}
