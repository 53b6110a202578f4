"""One Redis connection that never sends a command twice and never waits for ever."""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha1
from typing import Any, Self

import hiredis

from durable_pools.queues.errors import (
    BrokerAuthFailed,
    BrokerError,
    BrokerRefused,
    BrokerUnsupported,
)
from durable_pools.queues.redis.endpoint import Endpoint, Host
from durable_pools.queues.redis.socket import Argument as Argument
from durable_pools.queues.redis.socket import Command as Command
from durable_pools.queues.redis.socket import Socket

# Errors that are about the connection, not the command. A new one may fare better: after
# READONLY, it will find the new primary.
_NOT_LOGGED_IN = ("NOAUTH", "WRONGPASS", "ERR AUTH")
_NOT_SERVING = ("READONLY", "LOADING", "MASTERDOWN", "DENIED", "ERR max number of clients")


@dataclass(frozen=True)
class Script:
    source: str

    @cached_property
    def sha(self) -> str:
        return sha1(self.source.encode(), usedforsecurity=False).hexdigest()


class Connection:
    """Connects on first use and again after an error. `server` is the reply to HELLO."""

    def __init__(self, endpoint: Endpoint, timeout: float = 10) -> None:
        self.endpoint = endpoint
        self.server: dict[str, Any] = {}
        self._timeout = timeout
        self._connection: Socket | None = None
        self._turn = asyncio.Lock()
        self._sentinels = deque(endpoint.hosts)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def call(self, *command: Argument, blocking: float = 0) -> Any:
        (reply,) = await self.pipeline([command], blocking)
        return reply

    async def run(self, script: Script, *arguments: Argument) -> Any:
        try:
            return await self.call("EVALSHA", script.sha, 0, *arguments)
        except BrokerRefused as error:
            if not str(error.__cause__).startswith("NOSCRIPT"):
                raise
        # The script did not run, so this is not a resend.
        await self.call("SCRIPT", "LOAD", script.source)
        return await self.call("EVALSHA", script.sha, 0, *arguments)

    async def pipeline(self, commands: Sequence[Command], blocking: float = 0) -> list[Any]:
        """One round trip. If Redis refuses any command, the first refusal is raised."""
        replies = await self.attempt(commands, blocking)
        for reply in replies:
            if isinstance(reply, BrokerRefused):
                raise reply
        return replies

    async def attempt(self, commands: Sequence[Command], blocking: float = 0) -> list[Any]:
        """One round trip, with each refusal returned in the place of its reply."""
        async with self._turn:
            try:
                async with asyncio.timeout(self._timeout + blocking):
                    connection = self._connection or await self._connect()
                    connection.send(commands)
                    return [self._judge(await connection.read()) for _ in commands]
            except BaseException as error:
                await self.close()  # a reply that is still on its way would answer the next call
                raise self._explain(error) from None

    async def receive(self, patience: float) -> Any:
        """The next message on a subscribed connection, or None if there is none in time."""
        assert self._connection is not None
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    return await self._connection.read()
            return None
        except BaseException as error:
            await self.close()
            raise self._explain(error) from None

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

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
        endpoint = self.endpoint
        host = await self._find_primary() if endpoint.master_name else endpoint.hosts[0]
        connection = self._connection = await Socket.open(endpoint, host)

        async def greet(*command: Argument) -> Any:
            connection.send([command])
            if isinstance(reply := self._judge(await connection.read()), BrokerRefused):
                raise reply
            return reply

        if endpoint.username or endpoint.password:
            await greet("AUTH", endpoint.username or "default", endpoint.password or "")
        self.server = fields(await greet("HELLO"))
        self._require_supported()
        if endpoint.db:
            await greet("SELECT", endpoint.db)
        if endpoint.master_name and self.server["role"] != b"master":
            raise BrokerError(f"Redis at {host} is not yet the primary that {endpoint} says it is")
        return connection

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

    def _require_supported(self) -> None:
        version = self.server["version"].decode()
        if self.server["mode"] == b"cluster":
            raise BrokerUnsupported(
                f"Redis at {self.endpoint} runs in cluster mode, which the engine's keys cannot "
                "use: choose a server that is not a Redis Cluster"
            )
        if int(version.partition(".")[0]) < 7:
            raise BrokerUnsupported(f"Redis at {self.endpoint} is {version}: use 7.0 or later")

    def _explain(self, error: BaseException) -> BaseException:
        match error:
            case TimeoutError():
                return BrokerError(f"Redis at {self.endpoint} gave no answer in {self._timeout:g}s")
            case hiredis.ProtocolError() | OSError():
                return BrokerError(f"Redis at {self.endpoint} cannot be reached: {error}")
        return error


def fields(reply: list[Any]) -> dict[str, Any]:
    """A reply of alternating names and values."""
    return {reply[at].decode(): reply[at + 1] for at in range(0, len(reply), 2)}


async def ask_sentinel(endpoint: Endpoint, sentinel: Host, *command: Argument) -> Any:
    """Sentinels have their own users. The server's login is offered only if one is demanded."""
    with_login = endpoint.node(sentinel)
    try:
        async with Connection(replace(with_login, username=None, password=None), 1) as connection:
            return await connection.call(*command)
    except BrokerAuthFailed:
        async with Connection(with_login, 1) as connection:
            return await connection.call(*command)
