-- Ends these leases' permits early. Whoever next asks their limits counts any starts that they hid.
UPDATE {jobs} SET acquired_at = 0
WHERE id = ANY(%(leases)s::text[]) AND starts_with(queue || '', %(scope)s)
RETURNING 1
