"""Heartbeat keys that stand in for the workers of a pool at zero.

The engine refuses to start a Python workflow for which it finds no heartbeat key, and a workflow
that is never started never wakes its pool.
"""

import logging
import time
from collections import defaultdict

from durable_operator.model.objects import Key
from durable_operator.pools.observation import Watch
from durable_operator.stores.redis.readings import Observers
from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.redis.connection import Command
from durable_pools.wire.messages import now_ms

log = logging.getLogger(__name__)

# Seconds.
_EVERY = 10
_LIFE = 600  # outlasts a failover, and an upgrade that goes badly

_Place = tuple[int, str]  # a database and a key


class Placeholders:
    def __init__(self) -> None:
        self._by_pool: dict[Key, frozenset[_Place]] = {}
        self._owners: dict[_Place, Key] = {}
        self._changed: set[_Place] = set()
        self._all_at = 0.0

    def watch(self, pool: Key, watch: Watch | None) -> None:
        before = self._by_pool.pop(pool, frozenset())
        wanted = frozenset((watch.database, k) for k in watch.placeholder_keys) if watch else None
        if wanted:
            self._by_pool[pool] = wanted
            self._owners.update(dict.fromkeys(wanted, pool))
        for place in before.difference(wanted or ()):
            if self._owners.get(place) == pool:  # another pool may have taken the workflow over
                del self._owners[place]
        self._changed |= before.symmetric_difference(wanted or ())

    def write_all_soon(self) -> None:
        self._all_at = 0

    async def write(self, observers: Observers) -> None:
        if time.monotonic() >= self._all_at:
            self._all_at = time.monotonic() + _EVERY
            self._changed.update(self._owners)
        by_database: dict[int, list[str]] = defaultdict(list)
        for database, key in self._changed:
            by_database[database].append(key)
        self._changed.clear()
        for database, keys in by_database.items():
            commands = [self._command(database, key) for key in keys]
            try:
                await observers.of(database).connection.pipeline(commands)
            except BrokerRefused as error:
                log.warning("workflows cannot be started while their pool has no pod: %s", error)

    def _command(self, database: int, key: str) -> Command:
        if (database, key) not in self._owners:
            return ("DEL", key)
        return ("SET", key, f'{{"ts":{now_ms()}}}', "EX", _LIFE)
