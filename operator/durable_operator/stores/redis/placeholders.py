"""The keys that stand in for the workers of a pool at zero.

The engine refuses to start a Python workflow for which it finds no heartbeat key, and a workflow
that is never started never wakes its pool. It takes a new run's version from the descriptor beside
that key, so the placeholder has a copy of the last real one.
"""

import logging
import time
from collections import defaultdict
from dataclasses import dataclass, field

from durable_operator.model.objects import Key
from durable_operator.pools.observation import Placeholder, Watch
from durable_operator.stores.redis.observers import RedisObservers
from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.redis.connection import Command
from durable_pools.queues.redis.observer import RedisObserver
from durable_pools.wire.descriptor import placeholder_descriptors
from durable_pools.wire.messages import now_ms

log = logging.getLogger(__name__)

# Seconds.
_EVERY = 10
_LIFE = 600  # outlasts a failover, and an upgrade that goes badly

_MAX_DESCRIPTOR_BYTES = 2**18  # a pod's, which lists all of its names
_MAX_OWN_BYTES = 2**13  # a placeholder's, which lists one

_Place = tuple[int, Placeholder]  # with its database


@dataclass
class _Changes:
    """What is to be done in one database."""

    placeholders: list[Placeholder] = field(default_factory=list)
    sources: dict[Key, str] = field(default_factory=dict)  # the descriptor to copy, by pool


class Placeholders:
    def __init__(self) -> None:
        self._by_pool: dict[Key, frozenset[_Place]] = {}
        self._owners: dict[_Place, set[Key]] = {}
        self._sources: dict[Key, str] = {}
        self._descriptors: dict[_Place, bytes | None] = {}  # None: looked for, and not found
        self._changed: set[_Place] = set()
        self._all_at = 0.0

    def watch(self, pool: Key, watch: Watch | None) -> None:
        before, source = self._by_pool.pop(pool, frozenset()), self._sources.pop(pool, None)
        wanted = frozenset((watch.database, each) for each in watch.placeholders) if watch else None
        if wanted:
            self._by_pool[pool] = wanted
            for place in wanted - before:
                self._owners.setdefault(place, set()).add(pool)
        for place in before.difference(wanted or ()):
            self._owners[place].remove(pool)
            if not self._owners[place]:  # another pool may have taken the workflow over
                del self._owners[place]
                self._descriptors.pop(place, None)
        self._changed |= before.symmetric_difference(wanted or ())
        if watch and watch.descriptor_key:
            self._sources[pool] = watch.descriptor_key
            self._changed.update(wanted if wanted and source != watch.descriptor_key else ())

    def write_all_soon(self) -> None:
        self._all_at = 0

    async def write(self, observers: RedisObservers) -> None:
        if time.monotonic() >= self._all_at:
            self._all_at = time.monotonic() + _EVERY
            self._changed.update(self._owners)
        by_database: dict[int, _Changes] = defaultdict(_Changes)
        for place in self._changed:
            changes = by_database[place[0]]
            changes.placeholders.append(place[1])
            for pool in self._sources.keys() & self._owners.get(place, ()):
                changes.sources[pool] = self._sources[pool]
        self._changed.clear()
        for database, changes in by_database.items():
            observer = observers.of(database)
            try:
                await self._recall(observer, database, changes.placeholders)
                await self._copy(observer, changes.sources)
            except BrokerRefused as error:
                log.warning(
                    "workflows that start at zero pods may get the wrong version: %s", error
                )
            commands = [
                c for each in changes.placeholders for c in self._commands((database, each))
            ]
            try:
                await observer.connection.pipeline(commands)
            except BrokerRefused as error:
                log.warning("workflows cannot be started while their pool has no pod: %s", error)

    async def _recall(
        self, observer: RedisObserver, database: int, placeholders: list[Placeholder]
    ) -> None:
        """Reads the descriptors that an earlier leader left."""
        new = [each for each in placeholders if (database, each) not in self._descriptors]
        values = await observer.values([each.descriptor_key for each in new], _MAX_OWN_BYTES)
        for each, value in zip(new, values, strict=True):
            if (database, each) in self._owners:
                self._descriptors[database, each] = _descriptors_in(value).get(each.workflow)

    async def _copy(self, observer: RedisObserver, sources: dict[Key, str]) -> None:
        values = await observer.values(list(sources.values()), _MAX_DESCRIPTOR_BYTES)
        for pool, value in zip(sources, values, strict=True):
            found = _descriptors_in(value)
            for place in self._by_pool.get(pool, ()):
                if place[1].workflow in found:
                    self._descriptors[place] = found[place[1].workflow]

    def _commands(self, place: _Place) -> list[Command]:
        heartbeat_key, descriptor_key, _ = place[1]
        if place not in self._owners:
            return [("DEL", heartbeat_key), ("DEL", descriptor_key)]
        heartbeat: Command = ("SET", heartbeat_key, f'{{"ts":{now_ms()}}}', "EX", _LIFE)
        if descriptor := self._descriptors.get(place):
            return [("SET", descriptor_key, descriptor, "EX", _LIFE), heartbeat]
        return [heartbeat]


def _descriptors_in(value: bytes | int | None) -> dict[str, bytes]:
    return placeholder_descriptors(value) if isinstance(value, bytes) else {}
