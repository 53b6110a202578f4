"""Holds the leases and runs no user code.

`jobs` says what can happen to a job, and `scheduler` says which jobs are claimed and where they
run. Both are free of I/O and take the time as an argument. `service` connects them to the shells
that do the I/O: the lease loop, the runner pool and the heartbeats.
"""
