SELECT FROM {jobs} WHERE queue = %(queue)s AND status = 'pending'
ORDER BY score OFFSET %(count)s LIMIT 1
