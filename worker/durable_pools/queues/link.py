"""One Redis connection that never sends a command twice and never waits for ever."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha1
from typing import Any, cast

from hiredis import pack_command
from redis import exceptions
from redis.asyncio.connection import Connection, SSLConnection

from durable_pools.queues.endpoint import Endpoint
from durable_pools.queues.errors import (
    BrokerAuthFailed,
    BrokerError,
    BrokerRefused,
    BrokerUnsupported,
)

Argument = str | bytes | int | float
Command = tuple[Argument, ...]

_pack = cast(Callable[[Command], bytes], pack_command)  # hiredis types it as taking one item


@dataclass(frozen=True)
class Script:
    source: str

    @cached_property
    def sha(self) -> str:
        return sha1(self.source.encode(), usedforsecurity=False).hexdigest()


class Link:
    """Connects on first use and again after an error. `server` is the reply to HELLO."""

    def __init__(self, endpoint: Endpoint, timeout: float = 10) -> None:
        self.endpoint = endpoint
        self.server: dict[str, Any] = {}
        self._timeout = timeout
        self._connection: Connection | None = None
        self._turn = asyncio.Lock()

    async def call(self, *command: Argument, blocking: float = 0) -> Any:
        (reply,) = await self.pipeline([command], blocking)
        return reply

    async def run(self, script: Script, *arguments: Argument) -> Any:
        try:
            return await self.call("EVALSHA", script.sha, 0, *arguments)
        except BrokerRefused as error:
            if not isinstance(error.__cause__, exceptions.NoScriptError):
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
                    await connection.send_packed_command(map(_pack, commands), False)
                    return [await self._read(connection) for _ in commands]
            except BaseException as error:
                await self.close()  # a reply that is still on its way would answer the next call
                raise self._explain(error) from None

    async def receive(self, patience: float) -> Any:
        """The next message on a subscribed connection, or None if there is none in time."""
        assert self._connection is not None
        try:
            return await self._connection.read_response(timeout=patience)
        except BaseException as error:
            await self.close()
            raise self._explain(error) from None

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            await connection.disconnect(nowait=True)

    async def _read(self, connection: Connection) -> Any:
        try:
            return await connection.read_response()
        except exceptions.ResponseError as error:
            refusal = BrokerRefused(f"Redis at {self.endpoint} refused a command: {error}")
            refusal.__cause__ = error
            return refusal

    async def _connect(self) -> Connection:
        endpoint = self.endpoint
        connection = self._connection = (SSLConnection if endpoint.tls else Connection)(
            host=endpoint.host,
            port=endpoint.port,
            db=endpoint.db,
            username=endpoint.username,
            password=endpoint.password,
            protocol=2,
            socket_timeout=None,  # `attempt` has one deadline for the whole call
            socket_connect_timeout=None,
            driver_info=None,  # CLIENT SETINFO cannot be granted on Redis 7.0
        )
        await connection.send_command("HELLO")
        reply = await connection.read_response()
        self.server = {reply[at].decode(): reply[at + 1] for at in range(0, len(reply), 2)}
        self._require_supported()
        return connection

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
            case exceptions.AuthenticationError():
                user = self.endpoint.username or "default"
                return BrokerAuthFailed(f"Redis at {self.endpoint} refused user {user}: {error}")
            case TimeoutError():
                return BrokerError(f"Redis at {self.endpoint} gave no answer in {self._timeout:g}s")
            case exceptions.RedisError() | OSError():
                return BrokerError(f"Redis at {self.endpoint} cannot be reached: {error}")
        return error
