"""A tenant's queues of replies and of events, in Redis."""

from durable_pools.queues.inbox import Inbox
from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.redis import scripts
from durable_pools.queues.redis.adonis.registrar import Registrar
from durable_pools.queues.redis.connection import RedisConnection
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.wire.messages import Json


class RedisInbox(Inbox):
    def __init__(
        self, endpoint: Endpoint, layout: Layout, options: LeaseOptions, tenant: str | None
    ) -> None:
        super().__init__(layout, options, tenant)
        self._connection = RedisConnection(endpoint, options.timeout)
        self._registrar = Registrar(self._connection, self._registrations)

    async def _register(self, message: Json) -> None:
        await self._registrar.send([message])

    async def _collect(self) -> list[bytes]:
        return list(await self._connection.run(scripts.ADONIS_COLLECT, self._queue))

    async def _discard(self) -> None:
        await self._connection.call("DEL", f"{self._queue}pending", f"{self._queue}data")

    async def _disconnect(self) -> None:
        await self._connection.close()
