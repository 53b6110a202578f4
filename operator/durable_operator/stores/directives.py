"""Keeps each pool's Directives where its workers read them."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable

from durable_operator.model.objects import Key
from durable_operator.pools.observation import Direction
from durable_pools.queues.errors import BrokerRefused
from durable_pools.wire.directives import Directives

log = logging.getLogger(__name__)

# Seconds.
_EVERY = 10  # after which a document is written again, in case it has been lost
LEFT_BEHIND = 24 * 3600  # the life of a document that no pool wants, for any pods that remain

EMPTY = Directives().to_wire()
# By key, in one database. None is a document that is to be left to expire.
Documents = dict[str, bytes | None]
_Place = tuple[int, str]  # a database and a key


class DirectiveWriter:
    """Most pools have nothing to say. For those, a document is written only over an earlier one."""

    def __init__(self) -> None:
        self._by_pool: dict[Key, Direction] = {}
        self._wanted: dict[_Place, tuple[Key, bytes]] = {}
        self._changed: set[_Place] = set()
        self._all_at = 0.0
        self.has_changes = asyncio.Event()

    def direct(self, pool: Key, direction: Direction | None) -> None:
        if (before := self._by_pool.get(pool)) == direction:
            return
        self._by_pool.pop(pool, None)
        for place in _places(before):
            if self._wanted.get(place, (None,))[0] == pool:  # another may have taken its queue
                del self._wanted[place]
        if direction:
            self._by_pool[pool] = direction
            self._wanted |= dict.fromkeys(
                _places(direction), (pool, direction.directives.to_wire())
            )
        self._changed.update(_places(before), _places(direction))
        self.has_changes.set()

    def write_all_soon(self) -> None:
        self._all_at = 0
        self.has_changes.set()

    async def write(self, put: Callable[[int, Documents], Awaitable[None]]) -> None:
        self.has_changes.clear()
        if time.monotonic() >= self._all_at:
            self._all_at = time.monotonic() + _EVERY
            self._changed.update(at for at, (_, text) in self._wanted.items() if text != EMPTY)
        places, self._changed = self._changed, set()
        by_database: dict[int, Documents] = defaultdict(dict)
        for database, key in places:
            by_database[database][key] = self._wanted.get((database, key), (None, None))[1]
        try:
            for database, documents in by_database.items():
                try:
                    await put(database, documents)
                except BrokerRefused as error:
                    log.warning(
                        "a pool's limits or rollout cannot be passed to its workers: %s", error
                    )
        except BaseException:
            self._changed |= places
            raise


def _places(direction: Direction | None) -> list[_Place]:
    return [(direction.database, key) for key in direction.keys] if direction else []
