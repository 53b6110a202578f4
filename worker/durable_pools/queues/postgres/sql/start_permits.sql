-- These permits' steps have begun.
UPDATE {jobs} permit SET worker_id = NULL
FROM unnest(%(leases)s::text[], %(limits)s::text[]) AS given (lease, name)
WHERE permit.id = given.lease AND permit.queue || '' = given.name
RETURNING 1
