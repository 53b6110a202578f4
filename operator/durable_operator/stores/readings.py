"""Reads one broker's queues and heartbeats for all of its pools."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from durable_operator.model.objects import Key
from durable_operator.pools.observation import Observation, Watch
from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.protocols import Observer
from durable_pools.queues.readings import LimitQuery, LimitReading, QueueReading
from durable_pools.wire.status import read_heartbeat

_GROUPS = 30  # of resting pools in a database. One command tells whether a group has any job.
_RESTING_ROUNDS = 5  # after which a resting pool is read anyway, for its paused and active jobs
# What one pool's readings may cost each second, in queues, active jobs and KiB of heartbeats. It is
# some tens of milliseconds. A pool that costs more is read that much less often.
_BUDGET = 10_000
_AFTER_ERROR = 10  # seconds before a pool with an unreadable queue is read again


class Observers(Protocol):
    def of(self, database: int) -> Observer: ...


class _Fetched(NamedTuple):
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

    def __init__(self, on_news: Callable[[Collection[Key]], None], job_cost: float) -> None:
        """`job_cost` is what each waiting or delayed job takes of a pool's budget."""
        self._job_cost = job_cost
        self._on_news = on_news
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
        """Nothing that was read before a failure can be trusted. It is all read again."""
        self.latest.clear()
        self._unread.update(self._watches)

    async def find_new_jobs(self, observers: Observers) -> None:
        """Reads the resting pools that may have been sent a job."""
        for database, all_groups in list(self._groups.items()):
            if not (groups := [group for group in all_groups.values() if group.pools]):
                continue
            try:
                answers = await observers.of(database).have_jobs([each.queues for each in groups])
            except BrokerRefused:  # the next reading of each pool reports it
                continue
            busy = [group for group, has_job in zip(groups, answers, strict=True) if has_job]
            await self._read([pool for group in busy for pool in group.pools], observers)

    async def read_unread(self, observers: Observers) -> None:
        self.has_unread.clear()
        unread, self._unread = self._unread, set()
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
        number = hash(pool) % _GROUPS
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
            news = [
                pool for pool, watch in watches.items() if self._record(pool, watch, began, fetched)
            ]
            if news:
                self._on_news(news)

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
        before, values = self.latest.get(pool), fetched.values
        if (
            pool not in self._awake
            and before
            and (before.queues, before.limits) == (queues, limits)
        ):
            return False
        beats = {key: values[key] for key in watch.heartbeat_keys if values.get(key)}
        texts = {key: value for key, value in beats.items() if isinstance(value, bytes)}
        self.latest[pool] = Observation(
            time.time(),
            queues,
            {key: read_heartbeat(text) for key, text in texts.items()},
            frozenset(key for key in watch.starting_keys if values.get(key)),
            frozenset(watch.heartbeat_keys),
            {key: size for key, size in beats.items() if key not in texts},
            limits,
        )
        cost = (
            len(queues) + 10 * len(limits) + sum(min(each.active, 1000) for each in queues.values())
        )
        cost += sum(map(len, texts.values())) // 1024
        cost += round(self._job_cost * sum(x.waiting + x.delayed for x in queues.values()))
        has_error = any(each.error for each in queues.values())
        self._not_before[pool] = began + max(cost // _BUDGET, _AFTER_ERROR * has_error)
        if pool not in self._awake:  # until its next plan, so that its group is not read again
            self._place(pool, current, is_awake=True)
        return True


async def _fetch(observer: Observer, watches: Collection[Watch]) -> _Fetched:
    limit_queries = [query for watch in watches for query in watch.limits]
    queries = {query.queue: query for watch in watches for query in watch.queries}
    keys_by_limit: dict[int, list[str]] = defaultdict(list)
    for watch in watches:
        keys_by_limit[watch.heartbeat_limit] += (*watch.heartbeat_keys, *watch.starting_keys)
    values: dict[str, Any] = {}
    try:
        readings = await observer.read(list(queries.values()))
        for limit, keys in keys_by_limit.items():
            values.update(zip(keys, await observer.values(keys, limit), strict=True))
        limits = dict(zip(limit_queries, await observer.read_limits(limit_queries), strict=True))
    except BrokerRefused as error:  # such as for a database that does not exist
        return _Fetched(dict.fromkeys(queries, QueueReading(error=str(error))), {}, {})
    return _Fetched(dict(zip(queries, readings, strict=True)), values, limits)
