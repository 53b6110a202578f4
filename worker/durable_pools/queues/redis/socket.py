"""Carries commands and replies on a connection that redis-py has opened.

redis-py's own reader is not used after the handshake. It takes twice the CPU time for a call, and
its timeout covers a whole reply, so it cannot tell a slow link from a dead one.
"""

import asyncio
import math
from collections.abc import Callable, Iterable
from typing import Any, cast

import hiredis

Argument = str | bytes | int | float
Command = tuple[Argument, ...]

_pack = cast(Callable[[Command], bytes], hiredis.pack_command)  # it is typed as taking one item

_PIECE_BYTES = 256 * 1024
# The kernel and any proxy buffer some megabytes, and we cannot see those bytes move on to Redis. So
# the timeout is extended by the time that they would take on a slow link.
_BUFFERED_BYTES = 4 * 2**20
_SLOW_BYTES_PER_SECOND = 128 * 1024


class Socket(asyncio.Protocol):
    """For one task at a time. An error from Redis is a reply, a hiredis.ReplyError.

    It raises ConnectionError once it is lost, and TimeoutError when no byte has moved in either
    direction for as long as the caller allowed.
    """

    def __init__(self, client: Any) -> None:
        """`client` is a connected redis.asyncio.Connection, with no reply on its way."""
        self._client = client
        self._transport: asyncio.Transport = client._writer.transport
        self._transport.set_protocol(self)
        self._loop = asyncio.get_running_loop()
        self._parser = hiredis.Reader()
        self._loss = "the server closed the connection"
        self.max_reply_bytes = math.inf
        self._unread_bytes = 0  # since the last whole reply
        self._is_writable = True
        self._waiter: asyncio.Future[None] | None = None
        self._deadline = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = 0.0

    @property
    def is_lost(self) -> bool:
        return self._transport.is_closing()

    async def send(self, commands: Iterable[Command], timeout: float) -> float:
        """Returns the seconds that the commands may still need to reach Redis."""
        data = b"".join(map(_pack, commands))
        in_transit = min(len(data), _BUFFERED_BYTES) / _SLOW_BYTES_PER_SECOND
        for at in range(0, len(data), _PIECE_BYTES):
            while not self._is_writable or self.is_lost:
                await self._progress(timeout + in_transit)
            self._transport.write(data[at : at + _PIECE_BYTES])
        return in_transit

    async def read(self, timeout: float) -> Any:
        """It can time out or be cancelled without losing anything."""
        while (reply := self._parser.gets()) is False:
            await self._progress(timeout)
        self._unread_bytes = 0
        return reply

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._transport.abort()
        await self._client.disconnect(nowait=True)

    def data_received(self, data: bytes) -> None:
        self._unread_bytes += len(data)
        if self._unread_bytes > self.max_reply_bytes:
            self._loss = f"a reply is over {self.max_reply_bytes:.0f} bytes"
            self._transport.abort()
        else:
            self._parser.feed(data)
        self._wake()

    def pause_writing(self) -> None:
        self._is_writable = False

    def resume_writing(self) -> None:
        self._is_writable = True
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self._loss = str(exc or self._loss)
        self._wake()

    def _progress(self, timeout: float) -> asyncio.Future[None]:
        """Done when bytes have arrived or left, or the connection has been lost."""
        if self.is_lost:
            raise ConnectionError(self._loss)
        self._waiter = self._loop.create_future()
        self._deadline = self._loop.time() + timeout
        # One timer serves many calls, since setting one for each would be much of a call's cost.
        if self._timer is None or self._deadline < self._timer_at:
            self._set_timer()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_at = self._deadline
        self._timer = self._loop.call_at(self._deadline, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        if self._waiter and not self._waiter.done():
            if self._deadline > self._timer_at:
                self._set_timer()
            else:
                self._waiter.set_exception(TimeoutError())
