-- Queues jobs. `start` is the envelope up to its time of creation. Equal scores have no order, so a
-- job that `keeps_order` gets a higher one than any that its queue has.
WITH added AS (
  INSERT INTO {jobs} (id, queue, status, score, data)
  SELECT id, queue, 'pending',
         greatest(coalesce(priority, {usual_priority}) * {band} + {now}, CASE WHEN keeps_order
           THEN (
           SELECT score FROM {jobs}
           WHERE queue = message.queue AND status = 'pending' AND score IS NOT NULL
           ORDER BY score DESC LIMIT 1
         ) END) + CASE WHEN keeps_order THEN number ELSE 0 END,
         start || {now} || coalesce(',"priority":' || priority, '') || '}'
  FROM unnest(%(ids)s::text[], %(queues)s::text[], %(starts)s::text[], %(priorities)s::int[],
              %(keep_order)s::bool[])
    WITH ORDINALITY AS message (id, queue, start, priority, keeps_order, number)
)
SELECT
