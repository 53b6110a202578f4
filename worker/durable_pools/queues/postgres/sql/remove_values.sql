DELETE FROM {jobs} job USING unnest(%(ids)s::text[], %(queues)s::text[]) AS given (id, queue)
WHERE job.id = given.id AND job.queue || '' = given.queue
RETURNING 1
