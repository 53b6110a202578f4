"""One Redis connection that never sends a command twice and never waits for ever."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha1
from typing import Any, Self

import hiredis

from durable_pools.queues.errors import BrokerAuthFailed, BrokerError, BrokerRefused
from durable_pools.queues.redis.endpoint import Endpoint, Host
from durable_pools.queues.redis.handshake import connect
from durable_pools.queues.redis.handshake import fields as fields
from durable_pools.queues.redis.socket import Argument as Argument
from durable_pools.queues.redis.socket import Command as Command
from durable_pools.queues.redis.socket import Socket

# Errors that are about the connection, not the command. A new one may fare better: after
# READONLY, it will find the new primary.
_NOT_LOGGED_IN = ("NOAUTH", "WRONGPASS")
_NOT_SERVING = ("READONLY", "LOADING", "MASTERDOWN")

_IDLE_SECONDS = 0.5  # under the shortest idle `timeout` that Redis can be given
_SENTINEL_TIMEOUT = 1


@dataclass(frozen=True)
class Script:
    source: str

    @cached_property
    def sha(self) -> str:
        return sha1(self.source.encode(), usedforsecurity=False).hexdigest()


class Connection:
    """Connects on first use, and again after an error. `server` is the reply to HELLO.

    A call fails once nothing has moved for `timeout` seconds, so a large one may take longer.
    With `ping_if_idle`, a call that follows a pause first makes sure of the connection. That costs
    a round trip, and suits a caller that could not safely try its own command again.
    """

    def __init__(self, endpoint: Endpoint, timeout: float = 10, ping_if_idle: bool = False) -> None:
        self.endpoint = endpoint
        self.server: dict[str, Any] = {}
        self._timeout = timeout
        self._ping_if_idle = ping_if_idle
        self._used_at = 0.0
        self._socket: Socket | None = None
        self._lock = asyncio.Lock()
        self._sentinels = deque(endpoint.hosts)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def call(self, *command: Argument, blocking: float = 0) -> Any:
        """`blocking` is the seconds for which Redis may rightly stay silent."""
        (reply,) = await self.attempt((command,), blocking)
        if type(reply) is BrokerRefused:
            raise reply
        return reply

    async def run(self, script: Script, *arguments: Argument) -> Any:
        command = ("EVALSHA", script.sha, 0, *arguments)
        (reply,) = await self.attempt((command,))
        if type(reply) is not BrokerRefused:
            return reply
        if not str(reply.__cause__).startswith("NOSCRIPT"):
            raise reply
        # The script did not run, so this is not a resend.
        return (await self.pipeline([("SCRIPT", "LOAD", script.source), command]))[1]

    async def pipeline(self, commands: Sequence[Command], blocking: float = 0) -> list[Any]:
        """One round trip. If Redis refuses any command, the first refusal is raised."""
        replies = await self.attempt(commands, blocking)
        for reply in replies:
            if isinstance(reply, BrokerRefused):
                raise reply
        return replies

    async def attempt(self, commands: Sequence[Command], blocking: float = 0) -> list[Any]:
        """One round trip, with each refusal returned in the place of its reply."""
        async with self._lock:
            try:
                if self._ping_if_idle:
                    await self._drop_if_dead()
                socket = self._socket
                if socket is None or socket.is_lost:
                    socket = await self._connect()
                timeout = self._timeout + blocking + await socket.send(commands, self._timeout)
                return [self._judge(await socket.read(timeout)) for _ in commands]
            except BaseException as error:
                await self.close()  # a reply that is still on its way would answer the next call
                raise self._explain(error) from None

    async def receive(self, quiet: float) -> Any:
        """The next reply on a subscribed connection. It never connects again by itself.

        A half-open connection is silent too, so after `quiet` seconds it sends a ping, whose
        answer is then the reply.
        """
        try:
            if (socket := self._socket) is None:
                raise ConnectionError("the subscription has been closed")
            with suppress(TimeoutError):
                return self._judge(await socket.read(quiet))
            await socket.send([("PING",)], self._timeout)
            return self._judge(await socket.read(self._timeout))
        except BaseException as error:
            await self.close()
            raise self._explain(error) from None

    async def close(self) -> None:
        socket, self._socket = self._socket, None
        if socket is not None:
            await socket.close()

    async def close_when_idle(self) -> None:
        """Lets a call that is under way finish. The next one connects again."""
        async with self._lock:
            await self.close()

    async def _drop_if_dead(self) -> None:
        """Redis, a proxy or a NAT may have dropped the connection without our having heard."""
        used_at, self._used_at = self._used_at, time.monotonic()
        if self._socket is not None and self._used_at - used_at > _IDLE_SECONDS:
            try:
                await self._socket.send([("PING",)], self._timeout)
                self._judge(await self._socket.read(self._timeout))
            except (OSError, BrokerAuthFailed):
                await self.close()

    def _judge(self, reply: Any) -> Any:
        if type(reply) is not hiredis.ReplyError:
            return reply
        if str(reply).startswith(_NOT_LOGGED_IN):
            user = self.endpoint.username or "default"
            raise BrokerAuthFailed(f"Redis at {self.endpoint} refused user {user}: {reply}")
        if str(reply).startswith(_NOT_SERVING):
            raise ConnectionError(str(reply))
        refusal = BrokerRefused(f"Redis at {self.endpoint} refused a command: {reply}")
        refusal.__cause__ = reply
        return refusal

    async def _connect(self) -> Socket:
        await self.close()
        endpoint = self.endpoint
        async with asyncio.timeout(self._timeout):
            if endpoint.master_name:
                endpoint = replace(endpoint.node(await self._find_primary()), db=endpoint.db)
            self._socket, self.server = await connect(endpoint)
        if self.endpoint.master_name and self.server["role"] != b"master":
            raise BrokerError(
                f"Redis at {endpoint} is not yet the primary that {self.endpoint} says it is"
            )
        return self._socket

    async def _find_primary(self) -> Host:
        """Asks each Sentinel in turn, starting with the last one that answered."""
        endpoint, problem = self.endpoint, "none knows that master name"
        for _ in endpoint.hosts:
            sentinel = self._sentinels[0]
            self._sentinels.rotate(-1)  # now, in case the whole call runs out of time on this one
            try:
                command = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", str(endpoint.master_name))
                if reply := await ask_sentinel(endpoint, sentinel, *command):
                    self._sentinels.rotate(1)
                    return Host(reply[0].decode(), int(reply[1]))
            except BrokerError as error:
                problem = str(error)
        raise BrokerError(f"the Sentinels at {endpoint} gave no primary: {problem}")

    def _explain(self, error: BaseException) -> BaseException:
        match error:
            case TimeoutError():
                return BrokerError(f"Redis at {self.endpoint} gave no answer in {self._timeout:g}s")
            case hiredis.ProtocolError() | OSError():
                return BrokerError(f"Redis at {self.endpoint} cannot be reached: {error}")
        return error


async def ask_sentinel(endpoint: Endpoint, sentinel: Host, *command: Argument) -> Any:
    """Sentinels have their own users. The server's login is offered only if one is demanded."""
    with_login = endpoint.node(sentinel)
    without = replace(with_login, username=None, password=None, credentials=None)
    try:
        async with Connection(without, _SENTINEL_TIMEOUT) as connection:
            return await connection.call(*command)
    except BrokerAuthFailed:
        async with Connection(with_login, _SENTINEL_TIMEOUT) as connection:
            return await connection.call(*command)
