"""On adonis-queue, the engine sends a tenant's replies and live events to queues of its own."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress

from durable_pools.queues.adonis import AdonisNames
from durable_pools.queues.errors import BrokerError
from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.wire.messages import Json

_REGISTRATION_TTL_SECONDS = 30  # the engine forgets an inbox that has not registered for this long


class Inbox(ABC):
    """Implements Feed: a tenant's live events or, given no tenant, the replies to its requests."""

    def __init__(self, layout: Layout, options: LeaseOptions, tenant: str | None) -> None:
        assert isinstance(layout, AdonisNames)
        self._options = options
        self._tenants = [] if tenant is None else [tenant]
        self._queue = layout.inbox(options.instance, for_events=tenant is not None)
        self._registrations = layout.registrations
        ttl_ms = _REGISTRATION_TTL_SECONDS * 1000
        self._sender = {"instanceId": options.instance, "ttlMs": ttl_ms, "inbox": True}
        self._unread: deque[bytes] = deque()
        self._register_at = 0.0

    async def open(self) -> None:
        await self._register({**self._sender, "tenants": self._tenants})
        self._register_at = time.monotonic() + _REGISTRATION_TTL_SECONDS / 3

    async def next(self) -> bytes:
        pause = self._options.poll_interval
        # A caller is waiting for each reply, so only the polling for events backs off.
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
        with suppress(
            BrokerError
        ):  # if this fails, the engine cleans up when the registration ends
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
