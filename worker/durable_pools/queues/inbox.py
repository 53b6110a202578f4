"""On adonis-queue, a tenant hears from the engine on queues of its own."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress

from durable_pools.queues.errors import BrokerError
from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.redis.adonis.layout import AdonisLayout
from durable_pools.wire.messages import Json

REGISTRATION_MARK = "d0ab1e00"  # the start of the id of each of our registrations
_LIFE = 30  # seconds for which the engine keeps a registration


class Inbox(ABC):
    """Implements Feed: a tenant's live events or, given no tenant, the replies to its requests."""

    def __init__(self, layout: Layout, options: LeaseOptions, tenant: str | None) -> None:
        assert isinstance(layout, AdonisLayout)
        self._options = options
        self._tenants = [] if tenant is None else [tenant]
        self._queue = layout.inbox(options.instance, for_events=tenant is not None)
        self._registrations = layout.registrations
        self._sender = {"instanceId": options.instance, "ttlMs": _LIFE * 1000, "inbox": True}
        self._unread: deque[bytes] = deque()
        self._register_at = 0.0

    async def open(self) -> None:
        await self._register({**self._sender, "tenants": self._tenants})
        self._register_at = time.monotonic() + _LIFE / 3

    async def next(self) -> bytes:
        pause = self._options.poll_interval
        longest = pause * self._options.idle_backoff_max if self._tenants else pause
        while not self._unread:
            if time.monotonic() >= self._register_at:
                await self.open()
            self._unread += await self._collect()
            if not self._unread:
                await asyncio.sleep(pause)
                pause = min(2 * pause, longest)
        return self._unread.popleft()

    async def close(self) -> None:
        with suppress(BrokerError):  # the engine clears up after a registration that has run out
            if self._tenants and self._register_at:
                await self._register({**self._sender, "tenants": [], "withdraw": self._tenants})
            await self._discard()
        await self._disconnect()

    @abstractmethod
    async def _register(self, message: Json) -> None: ...

    @abstractmethod
    async def _collect(self) -> list[bytes]:
        """Takes the first envelopes off the queue."""

    @abstractmethod
    async def _discard(self) -> None:
        """Removes what is left on the queue."""

    @abstractmethod
    async def _disconnect(self) -> None: ...
