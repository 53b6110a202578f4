"""On the adapter, a tenant hears from the engine on queues of its own."""

import asyncio
import time
from collections import deque
from contextlib import suppress

from durable_pools.queues.errors import BrokerError
from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.redis.adonis import lua
from durable_pools.queues.redis.adonis.layout import AdonisLayout
from durable_pools.queues.redis.adonis.registrar import Registrar
from durable_pools.queues.redis.connection import Connection, Script
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.wire.messages import Json

_LIFE = 30  # seconds for which the engine keeps a registration


class Inbox:
    """Implements Feed."""

    def __init__(
        self, endpoint: Endpoint, layout: Layout, options: LeaseOptions, tenant: str | None
    ) -> None:
        assert isinstance(layout, AdonisLayout)
        self._connection = Connection(endpoint, options.timeout)
        self._terms = options
        self._tenants = [] if tenant is None else [tenant]
        self._queue = layout.inbox(options.instance, for_events=tenant is not None)
        self._registrar = Registrar(self._connection, layout.registrations)
        self._collect = Script(lua("collect"))
        self._unread: deque[bytes] = deque()
        self._register_at = 0.0

    async def open(self) -> None:
        await self._register({"inbox": True, "tenants": self._tenants})
        self._register_at = time.monotonic() + _LIFE / 3

    async def next(self) -> bytes:
        pause = self._terms.poll_interval
        longest = pause * self._terms.idle_backoff_max if self._tenants else pause
        while not self._unread:
            if time.monotonic() >= self._register_at:
                await self.open()
            self._unread += await self._connection.run(self._collect, self._queue)
            if not self._unread:
                await asyncio.sleep(pause)
                pause = min(2 * pause, longest)
        return self._unread.popleft()

    async def close(self) -> None:
        with suppress(BrokerError):  # the engine clears up after a registration that has run out
            if self._tenants and self._register_at:
                await self._register({"inbox": True, "tenants": [], "withdraw": self._tenants})
            await self._connection.call("DEL", f"{self._queue}pending", f"{self._queue}data")
        await self._connection.close()

    async def _register(self, wishes: Json) -> None:
        sender = {"instanceId": self._terms.instance, "ttlMs": _LIFE * 1000}
        await self._registrar.send([sender | wishes])
