"""What the client tools read in a database."""

import asyncio

from durable_pools.queues.layout import Layout
from durable_pools.queues.postgres.connection import Connection
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.postgres.inbox import collect
from durable_pools.queues.postgres.layout import own_queue
from durable_pools.queues.postgres.observer import PostgresObserver
from durable_pools.queues.postgres.worker_keys import WorkerKeys
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.inspector import RedisInspector
from durable_pools.queues.redis.observer import RedisObserver
from durable_pools.wire.status import MAX_HEARTBEAT_BYTES

_POLL = 0.02  # seconds


class PostgresInspector:
    """Implements Inspector."""

    def __init__(self, database: Database, layout: Layout) -> None:
        self._connection = Connection(database, timeout=60)  # it counts every row of a queue
        self._layout = layout
        self._worker_keys = WorkerKeys(self._connection, layout, "")
        self.observer = PostgresObserver(self._connection, most_counted=None)

    async def tokens(self) -> set[str]:
        await self._connection.drop_if_dead()
        start, rows = self._layout.task_queue(""), await self._connection.fetch("queues", most=None)
        return {name.removeprefix(start) for (name,) in rows if name.startswith(start)}

    async def heartbeats(self) -> dict[str, bytes | int]:
        await self._connection.drop_if_dead()
        start = self._layout.heartbeat_key("", "")[:-1]
        rows = await self._connection.fetch("list_values", queue=own_queue(start), start=start)
        keys = [key for (key,) in rows]
        ours = zip(keys, await self.observer.values(keys, MAX_HEARTBEAT_BYTES), strict=True)
        engines = await self._worker_keys.heartbeats()
        return engines | {key: value for key, value in ours if value is not None}

    async def send_replies(self, queue: str, wait: bool) -> list[bytes]:
        if not (replies := await collect(self._connection, queue, 1000)) and wait:
            await asyncio.sleep(_POLL)
        return replies

    async def close(self) -> None:
        await self._connection.close()


class InspectorWithWorkerKeys(RedisInspector):
    """For queues that are in Redis. Node's workers show only in the app's database."""

    def __init__(
        self, database: Database, redis: Endpoint, kind: type[RedisObserver], layout: Layout
    ) -> None:
        super().__init__(redis, kind, layout)
        self._database = Connection(database)
        self._worker_keys = WorkerKeys(self._database, layout, "")

    async def heartbeats(self) -> dict[str, bytes | int]:
        await self._database.drop_if_dead()
        engines = await self._worker_keys.heartbeats()
        return engines | await super().heartbeats()

    async def close(self) -> None:
        await self._database.close()
        await super().close()
