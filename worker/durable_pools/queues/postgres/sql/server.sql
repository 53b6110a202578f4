-- The start of every call, and questions about the server and its tables.

-- name: begin
-- Starts every call. These settings leave the planner nothing but index scans in nested loops. They
-- last only for this transaction, so they reach no other client of a pooler. A statement that is
-- sending rows to a frozen worker cannot time out, so tcp_user_timeout ends its connection.
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SELECT set_config('statement_timeout', '%(timeout_ms)s', true),
       set_config('tcp_user_timeout', '%(timeout_ms)s', true),
       set_config('lock_timeout', '%(lock_timeout_ms)s', true),
       set_config('jit', 'off', true),
       set_config('enable_seqscan', 'off', true),
       set_config('enable_bitmapscan', 'off', true),
       set_config('enable_sort', 'off', true),
       set_config('enable_hashjoin', 'off', true),
       set_config('enable_mergejoin', 'off', true)

-- name: now
SELECT {now}

-- name: server_id
SELECT pg_postmaster_start_time()::text

-- name: tables
-- For each table: whether it exists, the rights that this role lacks on it, and its columns. Then
-- whether it is a view, whether row-level security applies to this role, the commands that no policy
-- allows the role, and the role's restrictive policies.
SELECT found IS NOT NULL,
       ARRAY(SELECT each FROM unnest(%(rights)s::text[]) each
             WHERE NOT has_table_privilege(found, each)),
       ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = found AND attnum > 0),
       current_user::text,
       EXISTS (SELECT FROM pg_class WHERE oid = found AND relkind = 'v'),
       coalesce(row_security_active(found), false),
       ARRAY(SELECT each FROM unnest(%(rights)s::text[]) each
             WHERE NOT coalesce(policies.commands, '{}') && ARRAY[each, 'ALL']),
       coalesce(policies.restrictive, '{}')
FROM unnest(%(names)s::text[]) name, to_regclass(name) found, LATERAL (
  SELECT array_agg(CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
                   WHEN 'd' THEN 'DELETE' ELSE 'ALL' END) FILTER (WHERE polpermissive) AS commands,
         array_agg(polname::text) FILTER (WHERE NOT polpermissive) AS restrictive
  FROM pg_policy WHERE polrelid = found AND EXISTS (
    SELECT FROM unnest(polroles) role WHERE CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'USAGE') END
  )
) policies

-- name: try_adding
-- This and the next two are always rolled back. They find out whether policies, or a view, let this
-- role add a job to each queue, claim it and remove it.
WITH added AS (
  INSERT INTO {jobs} (id, queue, status, score, data)
  SELECT %(id)s, name, 'pending', {default_priority} * {priority_band} + {now}, '{}'
  FROM unnest(%(queues)s::text[]) AS asked (name)
)
SELECT

-- name: try_claiming
UPDATE {jobs} SET status = 'active' WHERE id = %(id)s RETURNING 1

-- name: try_removing
DELETE FROM {jobs} WHERE id = %(id)s AND status || '' = 'active' RETURNING queue

-- name: survey
-- What the operator reports of a server. The second column is an id that tells this jobs table from
-- any other, even in a copy of the server. It needs no privilege. A view stands for the table that
-- it reads.
SELECT split_part(current_setting('server_version'), ' ', 1),
       concat_ws(':', extract(epoch
       FROM pg_postmaster_start_time()), current_database(), found::oid),
       current_setting('transaction_read_only')::bool,
       current_setting('fsync')::bool AND relpersistence = 'p',
       current_setting('autovacuum')::bool AND NOT EXISTS (
         SELECT FROM pg_options_to_table(reloptions)
         WHERE CASE WHEN option_name = 'autovacuum_enabled' THEN NOT option_value::bool END
       )
FROM to_regclass(%(table)s) named, coalesce((
  SELECT refobjid FROM pg_rewrite rewrite
  JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = rewrite.oid
  JOIN pg_attribute ON refclassid = 'pg_class'::regclass AND attrelid = refobjid AND attnum = refobjsubid
  WHERE ev_class = named AND refobjid <> named AND attname = 'acquired_at' LIMIT 1
), named) found LEFT JOIN pg_class ON oid = found
