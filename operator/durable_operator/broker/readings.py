"""Reads one broker's queues and heartbeats for all of its pools."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Any

from durable_operator.plan.objects import Key
from durable_operator.plan.observation import Observation, Watch
from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.readings import QueueReading
from durable_pools.queues.redis.connection import Connection
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.observer import RedisObserver
from durable_pools.wire.status import read_heartbeat

PATIENCE = 3  # seconds for any one call


class Readings:
    def __init__(
        self, endpoint: Endpoint, observer: type[RedisObserver], on_news: Callable[..., None]
    ) -> None:
        self._endpoint = endpoint
        self._observer = observer
        self._on_news = on_news
        self._observers: dict[int, RedisObserver] = {}
        self._pulses: dict[int, dict[str, Any]] = defaultdict(dict)
        self._unread: set[Key] = set()
        self._rounds = 0
        self.watches: dict[Key, Watch] = {}
        self.latest: dict[Key, Observation] = {}

    def watch(self, pool: Key, watch: Watch | None, at_once: bool = False) -> None:
        if watch is None:
            self.watches.pop(pool, None)
            self.latest.pop(pool, None)
            return
        self.watches[pool] = watch
        if at_once:
            self._unread.add(pool)

    def connection(self, database: int) -> Connection:
        return self._observer_of(database).connection

    async def read_all(self) -> None:
        """A resting pool's pulse tells of new jobs, so it is read only every other time."""
        self._rounds += 1
        await self._read(
            [
                pool
                for place, (pool, watch) in enumerate(self.watches.items(), self._rounds)
                if place % 2 or not watch.resting or pool not in self.latest
            ]
        )
        await self.read_stirring()

    async def read_stirring(self) -> None:
        """Reads the pools that are new, and the resting ones that have been sent a job."""
        stirring, self._unread = self._unread, set()
        resting = [pool for pool, watch in self.watches.items() if watch.resting]
        for database, watches in self._by_database(resting).items():
            owners = {q.queue: pool for pool, watch in watches.items() for q in watch.queries}
            try:
                values = await self._observer_of(database).pulse(list(owners))
            except BrokerRefused:  # the next full reading says which pool it is about
                continue
            before, now = self._pulses[database], dict(zip(owners, values, strict=True))
            self._pulses[database] = now
            if now != before:
                stirring.update(owners[queue] for queue, _ in now.items() - before.items())
        await self._read(stirring)

    async def close(self) -> None:
        for observer in self._observers.values():
            await observer.connection.close()

    async def _read(self, pools: Collection[Key]) -> None:
        for database, watches in self._by_database(pools).items():
            observer, wanted = self._observer_of(database), watches.values()
            queries = {query.queue: query for watch in wanted for query in watch.queries}
            keys = [key for w in wanted for key in (*w.heartbeat_keys, *w.starting_keys)]
            try:
                readings = dict(zip(queries, await observer.read([*queries.values()]), strict=True))
                values = dict(zip(keys, await observer.values(keys), strict=True))
            except BrokerRefused as error:  # such as a database that does not exist
                readings, values = dict.fromkeys(queries, QueueReading(error=str(error))), {}
            now, news = time.time(), []
            for pool, watch in watches.items():
                queues = {query.queue: readings[query.queue] for query in watch.queries}
                before = self.latest.get(pool)
                if pool not in self.watches or (
                    watch.resting and before and before.queues == queues
                ):
                    continue
                beats = {key: values.get(key) for key in watch.heartbeat_keys}
                self.latest[pool] = Observation(
                    now,
                    queues,
                    {key: read_heartbeat(value) for key, value in beats.items() if value},
                    frozenset(key for key in watch.starting_keys if values.get(key)),
                    frozenset(watch.heartbeat_keys),
                )
                news.append(pool)
            if news:
                self._on_news(*news)

    def _by_database(self, pools: Iterable[Key]) -> dict[int, dict[Key, Watch]]:
        grouped: dict[int, dict[Key, Watch]] = defaultdict(dict)
        for pool in pools:
            if watch := self.watches.get(pool):
                grouped[watch.database][pool] = watch
        return grouped

    def _observer_of(self, database: int) -> RedisObserver:
        if database not in self._observers:
            connection = Connection(replace(self._endpoint, db=database), PATIENCE)
            self._observers[database] = self._observer(connection)
        return self._observers[database]
