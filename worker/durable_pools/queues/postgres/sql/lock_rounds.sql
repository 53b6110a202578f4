SELECT pg_advisory_xact_lock(hashtextextended(%(rounds)s, 0))
