-- For each table: whether it exists, the rights that this role lacks on it, and its columns.
SELECT found IS NOT NULL,
       ARRAY(SELECT each FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) each
             WHERE NOT has_table_privilege(found, each)),
       ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = found AND attnum > 0),
       current_user::text
FROM unnest(%(names)s::text[]) name, to_regclass(name) found
