-- Removes these leases' permits, which were never used.
DELETE FROM {jobs} WHERE id = ANY(%(leases)s::text[]) AND starts_with(queue || '', %(scope)s)
RETURNING 1
