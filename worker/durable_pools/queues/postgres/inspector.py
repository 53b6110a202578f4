"""What the client tools read in a database."""

import asyncio

from durable_pools.queues.layout import Layout
from durable_pools.queues.postgres.connection import PostgresConnection
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.postgres.failures import PostgresFailures
from durable_pools.queues.postgres.inbox import collect
from durable_pools.queues.postgres.layout import own_queue
from durable_pools.queues.postgres.observer import PostgresObserver
from durable_pools.queues.postgres.search import PostgresFinder
from durable_pools.queues.postgres.worker_keys import WorkerKeys
from durable_pools.wire.status import MAX_HEARTBEAT_BYTES

_POLL_SECONDS = 0.02
_TIMEOUT_SECONDS = 60  # long, since it counts every row of a queue


class PostgresInspector:
    """Implements Inspector."""

    def __init__(self, database: Database, layout: Layout) -> None:
        self._connection = PostgresConnection(database, _TIMEOUT_SECONDS)
        self._layout = layout
        self._worker_keys = WorkerKeys(self._connection, layout, "")
        self.observer = PostgresObserver(self._connection, max_counted=None)
        self.finder = PostgresFinder(self._connection)
        self.failures = PostgresFailures(self._connection)

    async def groups(self) -> set[str]:
        await self._connection.drop_if_dead()
        start, rows = (
            self._layout.task_queue(""),
            await self._connection.fetch("queues", max_rows=None),
        )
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
            await asyncio.sleep(_POLL_SECONDS)
        return replies

    async def close(self) -> None:
        await self._connection.close()
