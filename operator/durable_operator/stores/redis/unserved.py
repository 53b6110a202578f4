"""Finds the queues in which jobs wait for nobody.

A queue is listed once, for half a minute, it has had waiting jobs and no sign of a worker: no pool
that names it, no heartbeat, no job under a lease, and the same job at its front. The last two are
for other fleets, since an AdonisJS worker writes no heartbeat in Redis.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache

from durable_operator.api.broker import UnservedQueue
from durable_operator.model.objects import Key
from durable_operator.pools.observation import Watch
from durable_operator.stores.redis.census import Census
from durable_operator.stores.redis.observers import RedisObservers
from durable_operator.stores.redis.owners import KeyOwners
from durable_pools.queues.layout import Layout
from durable_pools.queues.readings import Query, QueueReading

_UNSERVED_SECONDS = 30
_MAX_READ = 100  # queues in one look
_MAX_OF_A_NAMESPACE = 200  # queues that are followed
_MAX_LISTED = 20
_MAX_NAME_CHARS = 200

_Place = tuple[int, str]  # a database and a queue


@dataclass(frozen=True, slots=True, kw_only=True)
class _StillQueue:
    namespace: str
    group: str
    waiting: int
    oldest_ms: int
    since: float


class UnservedQueues:
    def __init__(self) -> None:
        self._watches: dict[Key, Watch] = {}
        self._still: dict[_Place, _StillQueue] = {}
        self._read_at: dict[_Place, float] = {}
        self._began_at: float | None = None
        # None until it has looked for long enough to confirm what an earlier leader listed.
        self.listed: tuple[UnservedQueue, ...] | None = None

    def watch(self, pool: Key, watch: Watch | None) -> None:
        if watch is None:
            self._watches.pop(pool, None)
        else:
            self._watches[pool] = watch

    async def look(
        self, censuses: Mapping[int, Census], owners: KeyOwners, observers: RedisObservers
    ) -> None:
        served = {(x.database, query.queue) for x in self._watches.values() for query in x.queries}
        now = time.monotonic()
        unclaimed = {
            (database, queue): names
            for database, census in censuses.items()
            for queue, names in _unclaimed(census, owners, served)
        }
        self._still = {place: each for place, each in self._still.items() if place in unclaimed}
        self._read_at = {place: self._read_at.get(place, 0) for place in unclaimed}
        # Those that are due to be listed go first. The rest take turns.
        due = [place for place, _ in self._ranked(now)]
        others = sorted(unclaimed.keys() - due, key=self._read_at.__getitem__)
        by_database = defaultdict(list)
        for database, queue in [*due, *others][:_MAX_READ]:
            by_database[database].append(queue)
        for database, queues in by_database.items():
            readings = await observers.of(database).read([Query(queue) for queue in queues])
            for queue, reading in zip(queues, readings, strict=True):
                self._note((database, queue), *unclaimed[database, queue], reading, now)
        self._began_at = self._began_at or now
        has_waited = now - self._began_at >= _UNSERVED_SECONDS
        if has_waited or not self._still or self.listed is not None:
            self.listed = tuple(self._list(now, owners, served))

    def _note(
        self, place: _Place, namespace: str, group: str, reading: QueueReading, now: float
    ) -> None:
        self._read_at[place] = now
        before = self._still.pop(place, None)
        if reading.waiting and reading.active <= reading.orphaned:
            self._still[place] = _StillQueue(
                namespace=namespace,
                group=group,
                waiting=reading.waiting,
                oldest_ms=reading.oldest_ms,
                since=before.since if before and before.oldest_ms == reading.oldest_ms else now,
            )

    def _ranked(self, now: float) -> list[tuple[_Place, _StillQueue]]:
        """Each namespace's first queue goes before any second, so that none can hide another's."""
        counts = Counter[str]()
        ranked = []
        for place, each in sorted(self._still.items()):
            if now - each.since >= _UNSERVED_SECONDS:
                counts[each.namespace] += 1
                ranked.append((counts[each.namespace], place))
        return [(place, self._still[place]) for _, place in sorted(ranked)[:_MAX_LISTED]]

    def _list(self, now: float, owners: KeyOwners, served: set[_Place]) -> Iterator[UnservedQueue]:
        for (database, queue), each in self._ranked(now):
            if self._read_at[database, queue] != now:  # it is read first at the next look
                continue
            start, _, end = owners.layouts[each.namespace].task_queue("*").partition("*")
            names = (name[len(start) : -len(end)] for _, name in served if name.startswith(start))
            shown = "".join(x if x.isprintable() else "?" for x in each.group[:_MAX_NAME_CHARS])
            yield UnservedQueue(
                namespace=each.namespace,
                name=shown,
                database=database,
                waiting=each.waiting,
                nearest=_nearest(shown, frozenset(names)),
            )


def _unclaimed(
    census: Census, owners: KeyOwners, served: set[_Place]
) -> Iterator[tuple[str, tuple[str, str]]]:
    """Each task queue that has no pool and no heartbeat, with its namespace and its group."""
    counts = Counter[str]()
    for stem in sorted(census.queues):
        queue = stem.decode(errors="replace")
        if (census.database, queue) in served or not (namespace := owners.of(stem)):
            continue
        layout = owners.layouts[namespace]
        group = _group_of(queue, layout)
        if group and not census.has_heartbeat(layout.heartbeat_key(group, "").encode()):
            counts[namespace] += 1
            if counts[namespace] <= _MAX_OF_A_NAMESPACE:
                yield queue, (namespace, group)


def _group_of(queue: str, layout: Layout) -> str | None:
    """None unless it is a task queue."""
    start, _, end = layout.task_queue("*").partition("*")
    return (
        queue[len(start) : -len(end)] if queue.startswith(start) and queue.endswith(end) else None
    )


@lru_cache(maxsize=2 * _MAX_LISTED)
def _nearest(name: str, served: frozenset[str]) -> str | None:
    return next(iter(get_close_matches(name, served, n=1, cutoff=0)), None)
