"""Everything that talks to a store.

There are two axes. A transport is the format in which the engine writes its queues: `bullmq.py`
and `adonis.py` have the names and constants of each. A store is the server that holds the queues:
`redis/` and `postgres/` each implement `protocols.py`, and neither imports the other.

`layouts.py` picks the names for an address, and `backend.py` picks the implementation. No other
module of the worker asks which store it is on.
"""
