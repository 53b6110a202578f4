-- What the operator reports of a server. The id tells one jobs table from any other, even in a copy
-- of the server, and needs no privilege.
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
