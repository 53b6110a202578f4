DELETE FROM {jobs} permit USING unnest(%(leases)s::text[], %(limits)s::text[])
  AS given (lease, name)
WHERE permit.id = given.lease AND permit.queue || '' = given.name
RETURNING 1
