"""Holds the leases and runs no user code.

`states` has the states of a job, `jobs` decides what each event means for one, and `scheduler` says
which jobs are claimed and where they run. `blame` says which jobs are suspected of a crash, and
`isolation` when a pod makes room for those. These do no I/O, and take the time as an argument.
`service` connects them to the parts that do the I/O: the lease loop, the runner pool and the
heartbeats.
"""
