-- The score of a job that is handed back. One that had a place in the rounds of `fair_by` goes
-- before all rounds. Any other goes before the jobs of its own millisecond.
CASE WHEN score IS NULL THEN {usual_priority} * {band} + {now}
     WHEN mod(score, {band}) >= {earliest_time} THEN score - 1
     ELSE score - mod(score, {band}) + mod(score, {band}) / {round} END
