"""A store in this process's memory, for `durable_pools.testing` and for the simulator of a fleet.

It passes the same contract tests as Redis and PostgreSQL, and runs the models of limits and of
fairness as they are. `store.py` has the data and its clock. `queue.py`, `presence.py` and
`observer.py` implement the protocols over a `Link`, which a test can make slow or lossy.
"""
