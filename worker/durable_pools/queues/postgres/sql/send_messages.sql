-- The end of the statement of each Action.
-- Queues the message of each claim that has ended, and returns its number.
sent AS (
  INSERT INTO {jobs} (id, queue, status, score, data)
  SELECT message_id, target, 'pending', {usual_priority} * {band} + {now}, start || {now} || '}'
  FROM ended WHERE target <> ''
)
SELECT number FROM ended
