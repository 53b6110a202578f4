"""A tenant's queues of replies and of events, in the jobs table."""

from durable_pools.queues.inbox import REGISTRATION_MARK, Inbox
from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.postgres.connection import Connection, Statement
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.postgres.messages import Ids, envelope_start
from durable_pools.queues.worker_keys import KEY_LIFE_SECONDS
from durable_pools.wire.messages import Json
from durable_pools.wire.payloads import dumps


class PostgresInbox(Inbox):
    def __init__(
        self, database: Database, layout: Layout, options: LeaseOptions, tenant: str | None
    ) -> None:
        super().__init__(layout, options, tenant)
        self._connection = Connection(database, options.timeout)
        self._ids = Ids(REGISTRATION_MARK)
        self._last_id = ""

    async def _register(self, message: Json) -> None:
        """It takes the place of our last, so that they never pile up."""
        last, self._last_id = self._last_id, self._ids.next()
        queue, ids = self._registrations, [self._last_id]
        old = {"ids": [last], "mark": REGISTRATION_MARK, "stale_ms": KEY_LIFE_SECONDS * 1000}
        start = envelope_start(self._last_id, "inboxRegistration", dumps(message))
        new = {"ids": ids, "queues": [queue], "starts": [start], "priorities": [None]}
        retract = Statement("retract", {"queue": queue, **old})
        await self._connection.run([retract, Statement("add", {**new, "keep_order": [False]})])

    async def _collect(self) -> list[bytes]:
        return await collect(self._connection, self._queue, 100)

    async def _discard(self) -> None:
        await collect(self._connection, self._queue, 10_000)

    async def _disconnect(self) -> None:
        await self._connection.close()


async def collect(connection: Connection, queue: str, most: int) -> list[bytes]:
    return [data.encode() for (data,) in await connection.fetch("collect", queue=queue, most=most)]
