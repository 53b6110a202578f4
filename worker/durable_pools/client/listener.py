"""Reads a feed as JSON objects, and reconnects whenever the connection is lost."""

import asyncio
import logging
from typing import Self

from durable_pools.logs import ThrottledLog
from durable_pools.queues.errors import BrokerError
from durable_pools.queues.protocols import Feed
from durable_pools.wire.messages import Json, read_message
from durable_pools.wire.payloads import PayloadBounds, PayloadError

log = logging.getLogger(__name__)


class FeedListener:
    """Starts to listen in `async with`. It misses what is published while it is disconnected."""

    def __init__(self, feed: Feed, bounds: PayloadBounds, field: str | None = None) -> None:
        """With `field`, it yields that part of each message."""
        self._feed = feed
        self._bounds = bounds
        self._field = field
        self._throttled = ThrottledLog(log)
        self._is_open = False
        self.unreadable = 0

    async def __aenter__(self) -> Self:
        await self._feed.open()
        self._is_open = True
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._feed.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Json:
        while True:
            data = await self._receive()
            try:
                message = read_message(data, self._bounds)
            except PayloadError:
                message = None
            if self._field and isinstance(message, dict):
                message = message.get(self._field)
            if isinstance(message, dict):
                return message
            self.unreadable += 1
            self._throttled.warn("unreadable", f"skipped a malformed message: {data[:200]!r}")

    async def _receive(self) -> bytes:
        while True:
            was_open = self._is_open
            self._is_open = False  # until the read succeeds: a cancelled one ends the connection
            try:
                if not was_open:
                    await self._feed.open()
                data = await self._feed.next()
            except BrokerError as error:
                self._throttled.warn("outage", f"{error}; listening again")
                await asyncio.sleep(0.25)
            else:
                self._is_open = True
                return data
