-- The live keys that start with `start`: each one's size, and its value unless that is too large.
SELECT key, octet_length(value), CASE WHEN octet_length(value) <= %(max_bytes)s THEN value END
FROM {worker_keys} WHERE starts_with(key, %(start)s) AND expires_at > {now}
