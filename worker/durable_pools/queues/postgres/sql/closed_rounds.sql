-- For each band, the score at which its closed round starts: the first round that has jobs. With
-- none, it is the last that any key is remembered to have had, or else the one before the first.
SELECT band, coalesce(
  (SELECT score - mod(score - bands.band, {round}) FROM {jobs}
   WHERE queue = %(queue)s AND status = 'pending'
     AND score >= bands.band + {first_round} AND score < bands.band + {earliest_time}
   ORDER BY score LIMIT 1),
  (SELECT score FROM {jobs}
   WHERE queue = %(rounds)s AND status = 'completed' AND score >= bands.band
     AND score < bands.band + {band}
   ORDER BY score DESC LIMIT 1),
  band + {first_round} - {round}
) AS closed
FROM generate_series(0, 10 * {band}, {band}) AS bands (band)
