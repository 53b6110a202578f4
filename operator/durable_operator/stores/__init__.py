"""All of the operator's I/O with the servers that hold the queues.

`store.py` has the protocols, `loops.py` the work that is the same on every store, and `factory.py`
chooses between `redis/` and `postgres/`.
"""
