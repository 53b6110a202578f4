"""PostgreSQL as a second server: the queues are in another store, and only the worker keys here."""

from collections.abc import Mapping, Sequence

from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.postgres.connection import PostgresConnection
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.postgres.worker_keys import WorkerKeys
from durable_pools.queues.protocols import Backend, Inspector, Presence

# A worker's beats wait for its calls to the server that does not hold the queues, so this is short.
SECOND_SERVER_TIMEOUT_SECONDS = 2


class WithWorkerKeys:
    """Implements Backend by adding the engine's table of workers to another store's."""

    def __init__(self, backend: Backend, database: Database, layout: Layout) -> None:
        self.queue = backend.queue
        self.control_plane = backend.control_plane
        self.tenant_feed = backend.tenant_feed
        self._backend = backend
        self._database = database
        self._layout = layout

    def presence(self, options: LeaseOptions) -> Presence:
        presence = self._backend.presence(options)
        return _PresenceWithWorkerKeys(presence, self._database, self._layout, options.instance)

    def inspector(self) -> Inspector:
        return _InspectorWithWorkerKeys(self._backend.inspector(), self._database, self._layout)


class _PresenceWithWorkerKeys:
    def __init__(self, inner: Presence, database: Database, layout: Layout, instance: str) -> None:
        self.control = inner.control
        self.backlog = inner.backlog
        self.server_id = inner.server_id
        self.announce_starting = inner.announce_starting
        self.directives = inner.directives
        self.beat = inner.beat
        self.broadcast = inner.broadcast
        self._inner = inner
        self._connection = PostgresConnection(database, SECOND_SERVER_TIMEOUT_SECONDS)
        self._worker_keys = WorkerKeys(self._connection, layout, instance)

    async def advertise(self, heartbeats: Mapping[str, bytes], descriptor: bytes | None) -> None:
        await self._inner.advertise(heartbeats, descriptor)
        await self._worker_keys.advertise(heartbeats, descriptor)

    async def withdraw(self, groups: Sequence[str]) -> None:
        await self._worker_keys.withdraw(groups)
        await self._inner.withdraw(groups)

    async def close(self) -> None:
        await self._connection.close()
        await self._inner.close()


class _InspectorWithWorkerKeys:
    """Node's workers appear only in the engine's table."""

    def __init__(self, inner: Inspector, database: Database, layout: Layout) -> None:
        self.observer = inner.observer
        self.finder = inner.finder
        self.failures = inner.failures
        self.groups = inner.groups
        self.send_replies = inner.send_replies
        self._inner = inner
        self._connection = PostgresConnection(database)
        self._worker_keys = WorkerKeys(self._connection, layout, "")

    async def heartbeats(self) -> dict[str, bytes | int]:
        await self._connection.drop_if_dead()
        return await self._worker_keys.heartbeats() | await self._inner.heartbeats()

    async def close(self) -> None:
        await self._connection.close()
        await self._inner.close()
