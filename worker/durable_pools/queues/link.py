"""One Redis connection that never sends a command twice and never waits for ever."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from hashlib import sha1
from typing import Any, Self, cast

from hiredis import pack_command
from redis import exceptions
from redis.asyncio.connection import Connection, SSLConnection

from durable_pools.queues.endpoint import Endpoint, Host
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
        except exceptions.ReadOnlyError:
            raise  # it has been made a replica, and a new connection will find the primary
        except exceptions.ResponseError as error:
            refusal = BrokerRefused(f"Redis at {self.endpoint} refused a command: {error}")
            refusal.__cause__ = error
            return refusal

    async def _connect(self) -> Connection:
        endpoint = self.endpoint
        host = await self._find_primary() if endpoint.master_name else endpoint.hosts[0]
        ca: dict[str, Any] = {"ssl_ca_certs": endpoint.ca_file, "ssl_ca_data": endpoint.ca_text}
        factory: Any = partial(SSLConnection, **ca) if endpoint.tls else Connection
        connection: Connection = factory(
            host=host.name,
            port=host.port,
            db=endpoint.db,
            username=endpoint.username,
            password=endpoint.password,
            protocol=2,
            socket_timeout=None,  # `attempt` has one deadline for the whole call
            socket_connect_timeout=None,
            driver_info=None,  # CLIENT SETINFO cannot be granted on Redis 7.0
        )
        self._connection = connection
        await connection.send_command("HELLO")
        self.server = fields(await connection.read_response())
        self._require_supported()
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
            case exceptions.AuthenticationError():
                user = self.endpoint.username or "default"
                return BrokerAuthFailed(f"Redis at {self.endpoint} refused user {user}: {error}")
            case exceptions.ResponseError() if not isinstance(error, exceptions.ReadOnlyError):
                return BrokerRefused(f"Redis at {self.endpoint} refused the connection: {error}")
            case TimeoutError():
                return BrokerError(f"Redis at {self.endpoint} gave no answer in {self._timeout:g}s")
            case exceptions.RedisError() | OSError():
                return BrokerError(f"Redis at {self.endpoint} cannot be reached: {error}")
        return error


def fields(reply: list[Any]) -> dict[str, Any]:
    """A reply of alternating names and values."""
    return {reply[at].decode(): reply[at + 1] for at in range(0, len(reply), 2)}


async def ask_sentinel(endpoint: Endpoint, sentinel: Host, *command: Argument) -> Any:
    """Sentinels have their own users. The server's login is offered only if one is demanded."""
    with_login = endpoint.node(sentinel)
    try:
        async with Link(replace(with_login, username=None, password=None), 1) as link:
            return await link.call(*command)
    except BrokerAuthFailed:
        async with Link(with_login, 1) as link:
            return await link.call(*command)
