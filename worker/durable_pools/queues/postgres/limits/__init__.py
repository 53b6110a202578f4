"""Limits on PostgreSQL, where we may add no function, so the worker does the arithmetic.

A limit's state is JSON in one of our own rows. Each permit is a row too, in a queue that has the
name of that row. Its id is the job's lease, `acquired_at` is when it runs out, and `worker_id` is
set until its step is known to have begun. A worker locks the state, decides and then commits.

The rules are those of redis/limits, and the same contract tests hold both to them.
"""
