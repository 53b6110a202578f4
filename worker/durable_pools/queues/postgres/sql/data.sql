-- The envelopes of claimed jobs. One that is over the limit is cut.
SELECT given.lease, CASE WHEN octet_length(data) > %(max_bytes)s THEN left(data, %(cut)s)
  ELSE data END
FROM unnest(%(ids)s::text[], %(queues)s::text[], %(leases)s::text[]) AS given (id, queue, lease)
JOIN {jobs} job ON job.id = given.id AND job.queue || '' = given.queue
