-- The start of every call, and questions about the server and its tables.

-- name: begin
-- Starts every call. These settings leave the planner nothing but index scans in nested loops. They
-- last only for this transaction, so they reach no other client of a pooler.
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SELECT set_config('statement_timeout', '%(timeout_ms)s', true),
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
-- For each table: whether it exists, the rights that this role lacks on it, and its columns.
SELECT found IS NOT NULL,
       ARRAY(SELECT each FROM unnest(%(rights)s::text[]) each
             WHERE NOT has_table_privilege(found, each)),
       ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = found AND attnum > 0),
       current_user::text
FROM unnest(%(names)s::text[]) name, to_regclass(name) found

-- name: survey
-- What the operator reports of a server. The second column is an id that tells this jobs table from
-- any other, even in a copy of the server. It needs no privilege.
SELECT split_part(current_setting('server_version'), ' ', 1),
       concat_ws(':', extract(epoch
       FROM pg_postmaster_start_time()), current_database(), found::oid),
       current_setting('transaction_read_only')::bool,
       current_setting('fsync')::bool AND relpersistence = 'p',
       current_setting('autovacuum')::bool AND NOT EXISTS (
         SELECT FROM pg_options_to_table(reloptions)
         WHERE CASE WHEN option_name = 'autovacuum_enabled' THEN NOT option_value::bool END
       )
FROM to_regclass(%(table)s) found LEFT JOIN pg_class ON oid = found
