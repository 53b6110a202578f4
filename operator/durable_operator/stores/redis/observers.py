"""The operator's connections for reading one Redis server."""

import asyncio
from collections.abc import Sequence
from itertools import islice
from typing import Any

from durable_operator.stores.readings import QueueGroups
from durable_operator.stores.store import TIMEOUT_SECONDS
from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.redis.connection import Command, RedisConnection
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.observer import RedisObserver


class _InDatabase(RedisConnection):
    """Makes its calls through a connection that other databases share, taking turns with them."""

    def __init__(self, shared: RedisConnection, turn: asyncio.Lock, database: int) -> None:
        super().__init__(shared.endpoint.in_database(database))
        self._shared = shared
        self._turn = turn

    async def attempt(self, commands: Sequence[Command], blocking: float = 0) -> list[Any]:
        async with self._turn:
            await self._shared.select(self.endpoint.db)
            replies = await self._shared.attempt(commands, blocking)
        self.server = self._shared.server
        return replies


class RedisObservers:
    """An observer of each database, all on one connection, since each namespace may have one."""

    def __init__(self, endpoint: Endpoint, kind: type[RedisObserver]) -> None:
        self._kind = kind
        self._shared = RedisConnection(endpoint, TIMEOUT_SECONDS)
        self._turn = asyncio.Lock()
        self._roaming = RedisConnection(endpoint, TIMEOUT_SECONDS)  # may be in any database
        self._observers: dict[int, RedisObserver] = {}

    def of(self, database: int) -> RedisObserver:
        if database not in self._observers:
            self._observers[database] = self._kind(_InDatabase(self._shared, self._turn, database))
        return self._observers[database]

    async def have_jobs(self, groups: QueueGroups) -> dict[int, list[bool]]:
        """In one round trip. A database that is refused is left out."""
        commands: list[Command] = []
        for database, own in groups.items():
            commands += (("SELECT", database), *self.of(database).job_checks(own))
        replies = iter(await self._roaming.attempt(commands))
        answers = {}
        for database, own in groups.items():
            selected, *counts = islice(replies, 1 + len(own))
            if not isinstance(selected, BrokerRefused):
                answers[database] = [type(count) is int and count > 0 for count in counts]
        return answers

    async def close(self) -> None:
        await self._shared.close_when_idle()
        await self._roaming.close_when_idle()
