"""What a worker with a database says and hears apart from jobs."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence

from durable_pools.logs import ThrottledLog
from durable_pools.queues.errors import BrokerError
from durable_pools.queues.jobs import Message
from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.postgres import values
from durable_pools.queues.postgres.connection import Connection, Statement, TableUnusable
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.postgres.layout import own_queue
from durable_pools.queues.postgres.messages import BeatGate, Ids, add
from durable_pools.queues.postgres.worker_keys import WorkerKeys
from durable_pools.queues.protocols import Feed
from durable_pools.queues.redis.adonis.presence import AdonisPresence
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.worker_keys import KEY_LIFE_SECONDS, STARTING_LIFE_SECONDS
from durable_pools.wire.directives import MAX_DIRECTIVES_BYTES
from durable_pools.wire.messages import Kind

log = logging.getLogger(__name__)

# Seconds. Beats wait for a call to the server that does not hold the queues, so it gets little time
# and, once it has failed, a rest.
_OTHER_SERVER_TIMEOUT = 2
_OTHER_SERVER_REST = 10


class PostgresPresence:
    """Implements Presence. Control messages need Redis, and there are none without it."""

    def __init__(
        self, database: Database, redis: Endpoint | None, layout: Layout, options: LeaseOptions
    ) -> None:
        self._layout = layout
        self._instance = options.instance
        self._connection = Connection(database, options.timeout)
        self._worker_keys = WorkerKeys(self._connection, layout, options.instance)
        self._beats, self._ids = BeatGate(self._connection), Ids()
        self._on_redis = AdonisPresence(redis, layout, options) if redis else None
        self.control: Feed = self._on_redis.control if self._on_redis else _Silence()
        self._broadcast_at = 0.0
        self._throttled = ThrottledLog(log)

    async def announce_starting(self, token: str) -> None:
        key = self._layout.starting_key(token, self._instance)
        await self._connection.run([values.put({key: b"1"}, STARTING_LIFE_SECONDS)])

    async def advertise(self, heartbeats: Mapping[str, bytes], descriptor: bytes | None) -> None:
        """Our own rows are for the operator, which needs them whether or not the engine has its."""
        key, instance = self._layout.heartbeat_key, self._instance
        by_key = {key(token, instance): heartbeat for token, heartbeat in heartbeats.items()}
        statements = [values.put(by_key, KEY_LIFE_SECONDS)]
        if descriptor is not None:
            queue = own_queue(self._layout.queue(Kind.RESULT))
            statements.append(Statement("expire_values", {"queue": queue}))
        await self._connection.run(statements)
        await self._worker_keys.advertise(heartbeats, descriptor)

    async def withdraw(self, tokens: Sequence[str]) -> None:
        keys = [self._layout.heartbeat_key(token, self._instance) for token in tokens]
        await self._connection.run([values.remove(keys)])
        await self._worker_keys.withdraw(tokens)

    async def directives(self, key: str) -> bytes | None:
        try:
            (document,) = await values.get(self._connection, [key], MAX_DIRECTIVES_BYTES)
        except TableUnusable as error:  # no job can be claimed either, so the worker must wait
            raise BrokerError(str(error)) from None
        if isinstance(document, int):
            raise ValueError(f"it is over {MAX_DIRECTIVES_BYTES} bytes")
        return document

    async def beat(self, beats: Sequence[bytes]) -> None:
        if await self._beats.is_open(queue := self._layout.queue(Kind.BEAT)):
            messages = [Message(Kind.BEAT, queue, beat) for beat in beats]
            await self._connection.run([add(messages, [self._ids.next() for _ in beats])])

    async def broadcast(self, messages: Sequence[bytes]) -> None:
        if self._on_redis is None or time.monotonic() < self._broadcast_at:
            return
        try:
            async with asyncio.timeout(_OTHER_SERVER_TIMEOUT):
                await self._on_redis.broadcast(messages)
        except (BrokerError, TimeoutError) as error:
            self._broadcast_at = time.monotonic() + _OTHER_SERVER_REST
            why = str(error) or "Redis gave no answer"
            self._throttled.warn("outage", f"live events are not being published: {why}")

    async def close(self) -> None:
        await self._connection.close()
        if self._on_redis:
            await self._on_redis.close()


class PresenceWithWorkerKeys(AdonisPresence):
    """For a worker whose queues are in Redis, and which has been given the app's database too."""

    def __init__(
        self, database: Database, redis: Endpoint, layout: Layout, options: LeaseOptions
    ) -> None:
        super().__init__(redis, layout, options)
        self._database = Connection(database, _OTHER_SERVER_TIMEOUT)
        self._worker_keys = WorkerKeys(self._database, layout, options.instance)

    async def advertise(self, heartbeats: Mapping[str, bytes], descriptor: bytes | None) -> None:
        await super().advertise(heartbeats, descriptor)
        await self._worker_keys.advertise(heartbeats, descriptor)

    async def withdraw(self, tokens: Sequence[str]) -> None:
        await self._worker_keys.withdraw(tokens)
        await super().withdraw(tokens)

    async def close(self) -> None:
        await self._database.close()
        await super().close()


class _Silence:
    """A Feed on which nothing ever comes."""

    async def open(self) -> None:
        pass

    async def next(self) -> bytes:
        return await asyncio.Future[bytes]()

    async def close(self) -> None:
        pass
