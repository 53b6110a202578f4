"""Reads one broker's queues and heartbeats for all of its pools.

A pool that is awake is read every round, which is once a second. A resting pool, which has no pods
and no work, is only asked whether it has a job. That is done for a whole group of pools at once, so
a thousand resting pools cost little.

A plan costs much more than a reading. So when many pools are awake, one that is steady and keeps up
with its jobs is planned only every third round. A job that waits is still seen in the next round.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Protocol

from durable_operator.model.objects import Key
from durable_operator.pools.observation import Observation, Watch
from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.protocols import Observer
from durable_pools.queues.readings import LimitQuery, LimitReading, QueueReading
from durable_pools.wire.status import read_heartbeat

_GROUPS_PER_DATABASE = 30  # of resting pools
# A resting pool is still read once in this many rounds, to see any paused or active jobs.
_RESTING_ROUNDS = 5
_MANY_AWAKE = 50
_STEADY_ROUNDS = 3
# What one pool's readings may cost each second, which is some tens of milliseconds. A queue, an
# active job and a KiB of heartbeats each cost 1. A pool that costs more is read less often.
_COST_PER_SECOND = 10_000
_LIMIT_COST = 10
_MAX_ACTIVE_READ = 1000  # an Observer looks at no more of a queue's active jobs than this
_RETRY_SECONDS = 10  # before a pool with an unreadable queue is read again

QueueGroups = Mapping[int, Sequence[tuple[str, ...]]]  # by database


class Observers(Protocol):
    def of(self, database: int) -> Observer: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class _Fetched:
    queues: Mapping[str, QueueReading]
    values: Mapping[str, Any]
    limits: Mapping[LimitQuery, LimitReading]


class _Group:
    """Resting pools that are checked for jobs together."""

    def __init__(self) -> None:
        self.pools: dict[Key, Watch] = {}
        self.queues: tuple[str, ...] = ()

    def update(self, pool: Key, watch: Watch | None) -> None:
        if watch is None:
            del self.pools[pool]
        else:
            self.pools[pool] = watch
        self.queues = tuple(query.queue for each in self.pools.values() for query in each.queries)


class Readings:
    """The methods that read may run at the same time, each with `Observers` of its own."""

    def __init__(self, on_changed: Callable[[Collection[Key]], None], job_cost: float) -> None:
        """`job_cost` is the cost of counting one waiting or delayed job: see _COST_PER_SECOND."""
        self._job_cost = job_cost
        self._on_changed = on_changed
        self._watches: dict[Key, Watch] = {}
        self._groups: dict[int, dict[int, _Group]] = defaultdict(lambda: defaultdict(_Group))
        self._awake: set[Key] = set()
        self._unread: set[Key] = set()
        self._read_at: dict[Key, float] = {}  # when the pool's latest reading began
        self._not_before: dict[Key, float] = {}
        self._rounds = 0
        self.latest: dict[Key, Observation] = {}
        self.has_unread = asyncio.Event()

    def watch(self, pool: Key, watch: Watch | None) -> None:
        before = self._watches.get(pool)
        if before and (watch is None or watch.database != before.database):
            self.latest.pop(pool, None)
        if before != watch or (watch and watch.resting and pool in self._awake):
            self._place(pool, watch, is_awake=not (watch and watch.resting))
        if watch is None:
            self._read_at.pop(pool, None)
            self._not_before.pop(pool, None)
        elif watch.resting and not watch.is_answered_by(self.latest.get(pool)):
            self._unread.add(pool)
            self.has_unread.set()

    def forget_all(self) -> None:
        """After a failure the latest readings may be stale, so every pool is read again."""
        self.latest.clear()
        self._unread.update(self._watches)

    async def find_new_jobs(
        self,
        have_jobs: Callable[[QueueGroups], Awaitable[dict[int, list[bool]]]],
        observers: Observers,
    ) -> None:
        """Reads the resting pools that may have been sent a job."""
        resting = {
            database: groups
            for database, all_groups in self._groups.items()
            if (groups := [group for group in all_groups.values() if group.pools])
        }
        queues = {database: [x.queues for x in groups] for database, groups in resting.items()}
        answers = await have_jobs(queues)
        busy = (x for database in answers for x in compress(resting[database], answers[database]))
        await self._read([pool for group in busy for pool in group.pools], observers)

    async def read_unread(self, observers: Observers) -> None:
        self.has_unread.clear()
        unread = self._unread
        self._unread = set()
        await self._read(unread, observers)

    async def read_round(self, observers: Observers) -> None:
        """Reads the pools that are awake, and a share of those that are resting."""
        self._rounds += 1
        now = time.monotonic()
        pools = [pool for pool in self._awake if now >= self._not_before.get(pool, 0)]
        for groups in self._groups.values():
            for number, group in groups.items():
                if (number + self._rounds) % _RESTING_ROUNDS == 0:
                    pools += group.pools
        await self._read(pools, observers)

    def _place(self, pool: Key, watch: Watch | None, is_awake: bool) -> None:
        number = hash(pool) % _GROUPS_PER_DATABASE
        if (before := self._watches.pop(pool, None)) and pool not in self._awake:
            self._groups[before.database][number].update(pool, None)
        self._awake.discard(pool)
        if watch is None:
            return
        self._watches[pool] = watch
        if is_awake:
            self._awake.add(pool)
        else:
            self._groups[watch.database][number].update(pool, watch)

    async def _read(self, pools: Iterable[Key], observers: Observers) -> None:
        by_database: dict[int, dict[Key, Watch]] = defaultdict(dict)
        for pool in pools:
            if watch := self._watches.get(pool):
                by_database[watch.database][pool] = watch
        for database, watches in by_database.items():
            began = time.monotonic()
            fetched = await _fetch(observers.of(database), watches.values())
            changed = [
                pool for pool, watch in watches.items() if self._record(pool, watch, began, fetched)
            ]
            if changed:
                self._on_changed(changed)

    def _record(self, pool: Key, watch: Watch, began: float, fetched: _Fetched) -> bool:
        """Returns whether the pool should be planned again."""
        current = self._watches.get(pool)
        if current is None or current.database != watch.database:
            return False
        if began < self._read_at.get(pool, 0):  # a later reading has overtaken this one
            return False
        self._read_at[pool] = began
        queues = {query.queue: fetched.queues[query.queue] for query in watch.queries}
        limits = {q.limit.name: fetched.limits[q] for q in watch.limits if q in fetched.limits}
        before = self.latest.get(pool)
        values = fetched.values
        if (
            pool not in self._awake
            and before
            and (before.queues, before.limits) == (queues, limits)
        ):
            return False
        if before and self._may_skip(pool, current, before, queues):
            return False
        beats = {key: values[key] for key in watch.heartbeat_keys if values.get(key)}
        texts = {key: value for key, value in beats.items() if isinstance(value, bytes)}
        self.latest[pool] = Observation(
            at=time.time(),
            queues=queues,
            heartbeats={key: read_heartbeat(text) for key, text in texts.items()},
            starting=frozenset(key for key in watch.starting_keys if values.get(key)),
            asked=frozenset(watch.heartbeat_keys),
            oversized={key: size for key, size in beats.items() if key not in texts},
            limits=limits,
        )
        cost = len(queues) + _LIMIT_COST * len(limits)
        cost += sum(min(each.active, _MAX_ACTIVE_READ) for each in queues.values())
        cost += sum(map(len, texts.values())) // 1024
        cost += round(self._job_cost * sum(x.waiting + x.delayed for x in queues.values()))
        has_error = any(each.error for each in queues.values())
        self._not_before[pool] = began + max(cost // _COST_PER_SECOND, _RETRY_SECONDS * has_error)
        # It counts as awake until its next plan. Otherwise its job would have the whole group read
        # again at every check.
        if pool not in self._awake:
            self._place(pool, current, is_awake=True)
        return True

    def _may_skip(
        self, pool: Key, watch: Watch, before: Observation, queues: Mapping[str, QueueReading]
    ) -> bool:
        is_its_turn = (hash(pool) + self._rounds) % _STEADY_ROUNDS == 0
        if is_its_turn or not watch.is_steady or len(self._awake) <= _MANY_AWAKE:
            return False
        readings = (*before.queues.values(), *queues.values())
        return watch.is_answered_by(before) and not any(
            each.waiting or each.upcoming or each.orphaned or each.error for each in readings
        )


async def _fetch(observer: Observer, watches: Collection[Watch]) -> _Fetched:
    limit_queries = [query for watch in watches for query in watch.limits]
    queries = {query.queue: query for watch in watches for query in watch.queries}
    keys_by_max_bytes: dict[int, list[str]] = defaultdict(list)
    for watch in watches:
        keys_by_max_bytes[watch.heartbeat_limit] += (*watch.heartbeat_keys, *watch.starting_keys)
    values: dict[str, Any] = {}
    try:
        readings = await observer.read(list(queries.values()))
        for max_bytes, keys in keys_by_max_bytes.items():
            values.update(zip(keys, await observer.values(keys, max_bytes), strict=True))
        limits = dict(zip(limit_queries, await observer.read_limits(limit_queries), strict=True))
    except BrokerRefused as error:  # such as for a database that does not exist
        failed = dict.fromkeys(queries, QueueReading(error=str(error)))
        return _Fetched(queues=failed, values={}, limits={})
    return _Fetched(queues=dict(zip(queries, readings, strict=True)), values=values, limits=limits)
