"""The placeholder heartbeat and descriptor of each workflow whose pool may have no pods.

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
from durable_operator.stores.write_failures import RETRY_SECONDS, Write, WriteFailures
from durable_pools.queues import registry
from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.redis.connection import Command
from durable_pools.queues.redis.observer import RedisObserver
from durable_pools.wire.descriptor import MAX_PLACEHOLDER_BYTES, placeholder_descriptors
from durable_pools.wire.messages import now_ms
from durable_pools.wire.names import PLACEHOLDER

log = logging.getLogger(__name__)

_REWRITE_SECONDS = 10
_TTL_SECONDS = 600  # long enough to outlast a failover, or a failed upgrade of the operator

_MAX_DESCRIPTOR_BYTES = 2**20  # a pod's, which lists all of its names

_Place = tuple[int, Placeholder]  # with its database


@dataclass(kw_only=True)
class _Changes:
    """What is to be done in one database."""

    placeholders: list[Placeholder] = field(default_factory=list)
    sources: dict[Key, str] = field(default_factory=dict)  # the descriptor to copy, by pool


class Placeholders:
    def __init__(self, failures: WriteFailures) -> None:
        self._failures = failures
        self._by_pool: dict[Key, frozenset[_Place]] = {}
        self._owners: dict[_Place, set[Key]] = {}
        self._sources: dict[Key, str] = {}
        self._descriptors: dict[_Place, bytes | None] = {}  # None: looked for, and not found
        self._changed: set[_Place] = set()
        self._unwritten: set[_Place] = set()  # those that were tried, and have not succeeded
        self._retry_at = 0.0
        self._rewrite_at = 0.0

    def watch(self, pool: Key, watch: Watch | None) -> None:
        before = self._by_pool.pop(pool, frozenset())
        source = self._sources.pop(pool, None)
        wanted = frozenset((watch.database, each) for each in watch.placeholders) if watch else None
        if wanted:
            self._by_pool[pool] = wanted
            for place in wanted - before:
                self._owners.setdefault(place, set()).add(pool)
        else:
            self._failures.ended(Write.PLACEHOLDERS, [pool])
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
        self._rewrite_at = 0

    async def write(self, observers: RedisObservers) -> None:
        if time.monotonic() >= self._rewrite_at:
            self._rewrite_at = time.monotonic() + _REWRITE_SECONDS
            self._changed.update(self._owners)
        if time.monotonic() >= self._retry_at:
            self._retry_at = time.monotonic() + RETRY_SECONDS
            self._changed |= self._unwritten
        by_database: dict[int, _Changes] = defaultdict(_Changes)
        for place in self._changed:
            changes = by_database[place[0]]
            changes.placeholders.append(place[1])
            for pool in self._sources.keys() & self._owners.get(place, ()):
                changes.sources[pool] = self._sources[pool]
        self._unwritten |= self._changed
        self._changed.clear()
        for database, changes in by_database.items():
            observer = observers.of(database)
            try:
                await self._read_stored(observer, database, changes.placeholders)
                await self._copy(observer, changes.sources)
            except BrokerRefused as error:
                log.warning(
                    "workflows that start at zero pods may get the wrong version: %s", error
                )
            await self._put(observer, [(database, each) for each in changes.placeholders])

    async def _put(self, observer: RedisObserver, places: list[_Place]) -> None:
        commands = [(place, each) for place in places for each in self._commands(place)]
        try:
            replies = await observer.connection.attempt([each for _, each in commands])
        except BrokerRefused as error:  # such as for a database that does not exist
            replies = [error] * len(commands)
        refusals = {
            place: reply
            for (place, _), reply in zip(commands, replies, strict=True)
            if isinstance(reply, BrokerRefused)
        }
        self._unwritten -= {*places} - refusals.keys()
        for place, refusal in refusals.items():
            self._failures.failed(Write.PLACEHOLDERS, self._owners.get(place, ()), refusal)
        pools = {pool for place in places for pool in self._owners.get(place, ())}
        written = (pool for pool in pools if self._unwritten.isdisjoint(self._by_pool[pool]))
        self._failures.ended(Write.PLACEHOLDERS, written)

    async def _read_stored(
        self, observer: RedisObserver, database: int, placeholders: list[Placeholder]
    ) -> None:
        """Reads the descriptors that an earlier leader left."""
        new = [each for each in placeholders if (database, each) not in self._descriptors]
        values = await observer.values([each.descriptor_key for each in new], MAX_PLACEHOLDER_BYTES)
        for each, value in zip(new, values, strict=True):
            if (database, each) in self._owners:
                self._descriptors[database, each] = _descriptors_in(value).get(each.workflow)

    async def _copy(self, observer: RedisObserver, sources: dict[Key, str]) -> None:
        """Makes each pool's placeholder descriptors from the descriptor of one of its pods."""
        values = await observer.values(list(sources.values()), _MAX_DESCRIPTOR_BYTES)
        for pool, value in zip(sources, values, strict=True):
            found = _descriptors_in(value)
            for place in self._by_pool.get(pool, ()):
                if place[1].workflow in found:
                    self._descriptors[place] = found[place[1].workflow]

    def _commands(self, place: _Place) -> list[Command]:
        placeholder = place[1]
        heartbeat_key = placeholder.heartbeat_key
        descriptor_key = placeholder.descriptor_key
        # The field is the same under every leader, so a new one replaces the last one's entry.
        listed = (placeholder.registry_key, registry.field(PLACEHOLDER, placeholder.group))
        if place not in self._owners:
            return [("DEL", heartbeat_key), ("DEL", descriptor_key), ("HDEL", *listed)]
        heartbeat = b'{"ts":%d}' % now_ms()
        descriptor = self._descriptors.get(place)
        entry = registry.entry(
            PLACEHOLDER, {placeholder.group: heartbeat}, descriptor, _TTL_SECONDS
        )
        commands: list[Command] = [
            ("HSET", *listed, entry),
            ("PEXPIRE", placeholder.registry_key, registry.REGISTRY_TTL_MS),
            ("SET", heartbeat_key, heartbeat, "EX", _TTL_SECONDS),
        ]
        if descriptor:
            commands.insert(0, ("SET", descriptor_key, descriptor, "EX", _TTL_SECONDS))
        return commands


def _descriptors_in(value: bytes | int | None) -> dict[str, bytes]:
    return placeholder_descriptors(value) if isinstance(value, bytes) else {}
