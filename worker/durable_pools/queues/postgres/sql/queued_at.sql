-- When a pending job was queued. If `fair_by` has changed its score, execute_at has that time.
coalesce(CASE WHEN mod(score, {band}) >= {earliest_time} THEN mod(score, {band})
  ELSE execute_at END,
         {now})
