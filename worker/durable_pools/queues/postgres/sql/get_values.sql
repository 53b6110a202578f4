-- Reads our own rows: each one's size, and its value unless that is too large.
SELECT given.key, octet_length(data), CASE WHEN octet_length(data) <= %(max_bytes)s THEN data END
FROM unnest(%(ids)s::text[], %(queues)s::text[], %(keys)s::text[]) AS given (id, queue, key)
JOIN {jobs} job ON job.id = given.id AND job.queue || '' = given.queue
WHERE acquired_at > {now}
