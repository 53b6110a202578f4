"""Keeps each pool's Directives where its workers read them."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable

from durable_operator.model.objects import Key
from durable_operator.pools.observation import Direction
from durable_operator.stores.write_failures import RETRY_SECONDS, Write, WriteFailures
from durable_pools.queues.errors import BrokerError, BrokerRefused
from durable_pools.wire.directives import Directives

log = logging.getLogger(__name__)

_REWRITE_SECONDS = 10  # each document is written again this often, in case the store has lost it
# A document that no pool wants any more is kept this long, for any pods that are still draining.
UNWANTED_TTL_SECONDS = 24 * 3600

EMPTY = Directives().to_wire()
# The documents of one database, by key. None means that the stored one should be left to expire.
Documents = dict[str, bytes | None]
_Place = tuple[int, str]  # a database and a key
_Put = Callable[[int, Documents], Awaitable[None]]


class DirectiveWriter:
    """Most sleeping pools' directives are empty. Those are written only over earlier ones.

    A pool that has pods has directives with their images. It works as well without those, so it is
    no fault if they cannot be written, as by a login that may only read.
    """

    def __init__(self, failures: WriteFailures) -> None:
        self._failures = failures
        self._by_pool: dict[Key, Direction] = {}
        self._wanted: dict[_Place, tuple[Key, bytes]] = {}
        self._stored: dict[_Place, bytes] = {}  # what we last wrote, unless that was empty
        self._changed: set[_Place] = set()
        self._failed: set[_Place] = set()
        self._retry_at = 0.0
        self._rewrite_at = 0.0
        self.has_changes = asyncio.Event()

    def direct(self, pool: Key, direction: Direction | None) -> None:
        if (before := self._by_pool.get(pool)) == direction:
            return
        self._by_pool.pop(pool, None)
        for place in _places(before):
            if self._wanted.get(place, (None,))[0] == pool:  # another pool may have its queue now
                del self._wanted[place]
        if direction:
            self._by_pool[pool] = direction
            self._wanted |= dict.fromkeys(
                _places(direction), (pool, direction.directives.to_wire())
            )
        else:
            self._failures.ended(Write.DIRECTIVES, [pool])
        self._changed.update(_places(before), _places(direction))
        self.has_changes.set()

    def write_all_soon(self) -> None:
        """The empty ones too, since a replica that has taken over may have an older document."""
        self._changed.update(self._wanted)
        self.has_changes.set()

    async def write(self, put: _Put) -> None:
        self.has_changes.clear()
        now = time.monotonic()
        if now >= self._rewrite_at:
            self._rewrite_at = now + _REWRITE_SECONDS
            self._changed.update(at for at, (_, text) in self._wanted.items() if text != EMPTY)
        if now >= self._retry_at:
            self._retry_at = now + RETRY_SECONDS
            self._changed |= self._failed
        places = self._changed
        self._changed = set()
        by_database: dict[int, Documents] = defaultdict(dict)
        for database, key in places:
            by_database[database][key] = self._wanted.get((database, key), (None, None))[1]
        try:
            for database, documents in by_database.items():
                await self._put(put, database, documents)
        except BaseException:
            self._changed |= places
            raise
        self._failures.ended(Write.DIRECTIVES, self._pools(places) - self._pools(self._failed))

    async def _put(self, put: _Put, database: int, documents: Documents) -> None:
        places = {(database, key) for key in documents}
        try:
            await put(database, documents)
        except BrokerError as error:
            if isinstance(error, BrokerRefused) and len(documents) > 1:
                for key, text in documents.items():  # it may be only one of them that is refused
                    await self._put(put, database, {key: text})
                return
            minor = {at for at in places if self._is_minor(at, documents[at[1]])}
            self._failed -= minor
            places -= minor
            if not places <= self._failed:
                log.warning("a pool's limits or rollout cannot be passed to its workers: %s", error)
            self._failed |= places
            self._failures.failed(Write.DIRECTIVES, self._pools(places), error)
        else:
            self._failed -= places
            for key, text in documents.items():
                self._stored.pop((database, key), None)
                if text and text != EMPTY:
                    self._stored[database, key] = text

    def _is_minor(self, place: _Place, text: bytes | None) -> bool:
        """Whether neither this document nor the one that it replaces affects any step."""
        texts = [each for each in (text, self._stored.get(place)) if each and each != EMPTY]
        return bool(texts) and not any(Directives.from_wire(each).affects_steps for each in texts)

    def _pools(self, places: set[_Place]) -> set[Key]:
        return {self._wanted[place][0] for place in places if place in self._wanted}


def _places(direction: Direction | None) -> list[_Place]:
    return [(direction.database, key) for key in direction.keys] if direction else []
