"""A socket that speaks Redis's protocol, through hiredis.

redis-py would take a third of the worker's start-up time to import, and its pools and retries
are just what a lease call must not have.
"""

import asyncio
import ssl
from collections.abc import Callable, Iterable
from typing import Any, Self, cast

import hiredis

from durable_pools.queues.redis.endpoint import Endpoint, Host

Argument = str | bytes | int | float
Command = tuple[Argument, ...]

_pack = cast(Callable[[Command], bytes], hiredis.pack_command)  # it is typed as taking one item


class Socket(asyncio.Protocol):
    """Raises OSError once it is lost. An error from Redis is a reply: a hiredis.ReplyError."""

    _transport: asyncio.Transport

    def __init__(self) -> None:
        self._parser = hiredis.Reader()
        self._arrival = asyncio.Event()
        self._loss: OSError | None = None

    @classmethod
    async def open(cls, endpoint: Endpoint, host: Host) -> Self:
        trust = None
        if endpoint.tls:
            trust = ssl.create_default_context(cafile=endpoint.ca_file, cadata=endpoint.ca_text)
        loop = asyncio.get_running_loop()
        transport, connection = await loop.create_connection(cls, *host, ssl=trust)
        connection._transport = transport
        return connection

    def data_received(self, data: bytes) -> None:
        self._parser.feed(data)
        self._arrival.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._loss = ConnectionError(str(exc or "the server closed the connection"))
        self._arrival.set()

    def send(self, commands: Iterable[Command]) -> None:
        if not self._transport.is_closing():
            self._transport.writelines(list(map(_pack, commands)))

    async def read(self) -> Any:
        """It can be cancelled without losing anything."""
        while (reply := self._parser.gets()) is False:
            if self._loss:
                raise self._loss
            self._arrival.clear()
            await self._arrival.wait()
        return reply

    def close(self) -> None:
        self._transport.abort()
