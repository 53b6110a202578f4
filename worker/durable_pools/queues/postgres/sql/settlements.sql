-- The start of the statement of each Action.
WITH given AS (
  SELECT *
  FROM unnest(%(ids)s::text[], %(queues)s::text[], %(leases)s::text[], %(notes)s::text[],
              %(message_ids)s::text[], %(targets)s::text[], %(starts)s::text[])
    WITH ORDINALITY AS given (id, queue, lease, note, message_id, target, start, number)
)
