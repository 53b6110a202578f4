"""A tenant's queues of replies and of events, in the jobs table."""

from durable_pools.queues.adonis import REGISTRATION_ID_PREFIX
from durable_pools.queues.inbox import Inbox
from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.postgres.connection import PostgresConnection, Statement
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.postgres.messages import Ids, envelope_start
from durable_pools.queues.postgres.payloads import Payloads
from durable_pools.queues.worker_keys import HEARTBEAT_TTL_SECONDS
from durable_pools.wire.messages import Json
from durable_pools.wire.payloads import dumps


class PostgresInbox(Inbox):
    def __init__(
        self, database: Database, layout: Layout, options: LeaseOptions, tenant: str | None
    ) -> None:
        super().__init__(layout, options, tenant)
        self._connection = PostgresConnection(database, options.timeout)
        self._ids = Ids(REGISTRATION_ID_PREFIX)
        self._last_id = ""

    async def _register(self, message: Json) -> None:
        """Some engines never read these messages, so each one replaces our last."""
        last, self._last_id = self._last_id, self._ids.next()
        queue, ids = self._registrations, [self._last_id]
        old = {
            "ids": [last],
            "id_prefix": REGISTRATION_ID_PREFIX,
            "stale_ms": HEARTBEAT_TTL_SECONDS * 1000,
        }
        start = envelope_start(self._last_id, "inboxRegistration", dumps(message))
        new = {"ids": ids, "queues": [queue], "starts": Payloads([start]), "priorities": [None]}
        retract = Statement("retract", {"queue": queue, **old})
        await self._connection.run([retract, Statement("add", {**new, "keep_order": [False]})])

    async def _collect(self) -> list[bytes]:
        return await collect(self._connection, self._queue, 100)

    async def _discard(self) -> None:
        await collect(self._connection, self._queue, 10_000)

    async def _disconnect(self) -> None:
        await self._connection.close()


async def collect(connection: PostgresConnection, queue: str, max_rows: int) -> list[bytes]:
    return [
        data.encode()
        for (data,) in await connection.fetch("collect", queue=queue, max_rows=max_rows)
    ]
