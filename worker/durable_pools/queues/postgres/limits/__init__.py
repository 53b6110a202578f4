"""Limits on PostgreSQL. A worker locks their rows, runs `queues/limits.py`, and commits.

A limit's state is JSON in one of our own rows. Each permit is a row too, in a queue that is named
after the state's row. Its id is the job's lease token, and `acquired_at` is when it runs out. Its
`worker_id` is set while it is starting.
"""
