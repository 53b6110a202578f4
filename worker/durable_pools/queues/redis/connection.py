"""One Redis connection that never sends a command twice and never waits for ever."""

import asyncio
import math
import re
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import hiredis

from durable_pools.queues.errors import AclDenied, BrokerAuthFailed, BrokerError, BrokerRefused
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.handshake import connect
from durable_pools.queues.redis.handshake import fields as fields
from durable_pools.queues.redis.script import Script
from durable_pools.queues.redis.socket import Argument as Argument
from durable_pools.queues.redis.socket import Command as Command
from durable_pools.queues.redis.socket import Socket
from durable_pools.queues.urls import HostPort

# These errors are about the connection, and not about the command, so a new connection may work.
# After READONLY, for example, it will find the new primary.
_NOT_LOGGED_IN = ("NOAUTH", "WRONGPASS")
_NOT_SERVING = ("READONLY", "LOADING", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN")
_REDIRECTED = ("MOVED ", "ASK ")
# Each server and version words an ACL denial differently, in a script and outside one.
_DENIED = ("ACL", "permission", "can't access", "can't run this command", "can't publish")

_IDLE_SECONDS = 0.5  # less than the shortest idle `timeout` that Redis can be configured with
_SENTINEL_TIMEOUT_SECONDS = 1


class RedisConnection:
    """Connects on first use, and again after an error. `server` is the reply to HELLO.

    A call fails once nothing has moved for `timeout` seconds, so a large one may take longer.
    With `ping_if_idle`, a call that follows a pause first checks that the connection is alive. That
    costs a round trip, and is for a caller that could not safely send its command again.
    A reply of over `max_reply_bytes` ends the connection. That is for what a tenant can inflate.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        timeout: float = 10,
        ping_if_idle: bool = False,
        max_reply_bytes: float = math.inf,
    ) -> None:
        self._max_reply_bytes = max_reply_bytes
        self.endpoint = endpoint
        self.server: dict[str, Any] = {}
        self.username = endpoint.username or "default"  # a credentials hook may give another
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

    @property
    def is_cluster(self) -> bool:
        """False until it has first connected."""
        return self.server.get("mode") == b"cluster"

    async def call(self, *command: Argument, blocking: float = 0) -> Any:
        """`blocking` is the seconds for which the command itself may block."""
        (reply,) = await self.attempt((command,), blocking)
        if isinstance(reply, BrokerRefused):
            raise reply
        return reply

    async def select(self, db: int) -> None:
        """Later calls go to this database, or fail. No other call may be under way."""
        if db == self.endpoint.db:
            return
        self.endpoint = self.endpoint.in_database(db)
        if self._socket is not None:
            try:
                await self.call("SELECT", db)
            except BaseException:
                await self.close()
                raise

    async def server_id(self) -> str:
        """It changes at each restart and failover. Empty if the server hides it, or denies INFO."""
        (reply,) = await self.attempt([("INFO", "server")])
        found = re.search(rb"run_id:(\w+)", reply) if isinstance(reply, bytes) else None
        return found[1].decode() if found else ""

    async def run(self, script: Script, *arguments: Argument) -> Any:
        if self.endpoint.slot_key and not self.server:
            await self.attempt(())  # connects, which shows whether it is a cluster
        # A cluster routes a script by its declared keys. Elsewhere none is declared, since Redis
        # would demand the right to write it even of a user that only reads.
        keys = (1, self.endpoint.slot_key or "") if self.is_cluster else (0,)
        command = ("EVALSHA", script.sha, *keys, *arguments)
        (reply,) = await self.attempt((command,))
        if not isinstance(reply, BrokerRefused):
            return reply
        if str(reply.__cause__).startswith("NOSCRIPT"):
            # The script did not run, so this does not repeat anything.
            loaded, reply = await self.attempt([("SCRIPT", "LOAD", script.source), command])
            reply = loaded if isinstance(loaded, BrokerRefused) else reply
            if not isinstance(reply, BrokerRefused):
                return reply
        raise type(reply)(script.with_origins(str(reply)))

    async def pipeline(self, commands: Sequence[Command], blocking: float = 0) -> list[Any]:
        """One round trip. If Redis refuses any command, the first refusal is raised."""
        replies = await self.attempt(commands, blocking)
        for reply in replies:
            if isinstance(reply, BrokerRefused):
                raise reply
        return replies

    async def attempt(self, commands: Sequence[Command], blocking: float = 0) -> list[Any]:
        """One round trip, in which a refused command gives a BrokerRefused as its reply."""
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

    async def send(self, *command: Argument) -> None:
        """On a subscribed connection, between two calls of `receive`, which gives the reply."""
        try:
            await self._subscribed().send([command], self._timeout)
        except BaseException as error:
            await self.close()
            raise self._explain(error) from None

    async def receive(self, quiet: float) -> Any:
        """The next reply on a subscribed connection. It never connects again by itself.

        A half-open connection is silent too, so after `quiet` seconds it sends a ping, whose
        answer is then the reply.
        """
        try:
            socket = self._subscribed()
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

    def _subscribed(self) -> Socket:
        if self._socket is None:
            raise ConnectionError("the subscription has been closed")
        return self._socket

    async def _drop_if_dead(self) -> None:
        """Redis, a proxy or a NAT may have dropped the connection without telling us."""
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
            raise BrokerAuthFailed(
                f"Redis at {self.endpoint} refused user {self.username}: {reply}"
            )
        if str(reply).startswith(_NOT_SERVING):
            raise ConnectionError(str(reply))
        if str(reply).startswith(_REDIRECTED):
            word, slot, owner = str(reply).split()[:3]
            raise BrokerError(
                f"Redis at {self.endpoint} answered {word}: the prefix's slot {slot} is on, or is "
                f"moving to, the cluster's node {owner}. The engine follows no redirection, so "
                "give it and the workers the address of the node that has that slot"
            )
        kind = AclDenied if any(words in str(reply) for words in _DENIED) else BrokerRefused
        refusal = kind(f"Redis at {self.endpoint} refused a command: {reply}")
        refusal.__cause__ = reply
        return refusal

    async def _connect(self) -> Socket:
        await self.close()
        endpoint = self.endpoint
        async with asyncio.timeout(self._timeout):
            if endpoint.master_name:
                endpoint = replace(endpoint.node(await self._find_primary()), db=endpoint.db)
            self._socket, self.server, self.username = await connect(endpoint)
        self._socket.max_reply_bytes = self._max_reply_bytes
        if self.endpoint.master_name and self.server["role"] != b"master":
            raise BrokerError(
                f"Redis at {endpoint} is not yet the primary that {self.endpoint} says it is"
            )
        return self._socket

    async def _find_primary(self) -> HostPort:
        """Asks each Sentinel in turn, starting with the last one that answered."""
        endpoint, problem = self.endpoint, "none knows that master name"
        for _ in endpoint.hosts:
            sentinel = self._sentinels[0]
            self._sentinels.rotate(-1)  # now, in case the whole call runs out of time on this one
            try:
                command = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", str(endpoint.master_name))
                if reply := await ask_sentinel(endpoint, sentinel, *command):
                    self._sentinels.rotate(1)
                    return HostPort(reply[0].decode(), int(reply[1]))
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


async def ask_sentinel(endpoint: Endpoint, sentinel: HostPort, *command: Argument) -> Any:
    """Sentinels have their own users, so the server's login is sent only to one that asks."""
    with_login = endpoint.node(sentinel)
    without = replace(with_login, username=None, password=None, credentials=None)
    try:
        async with RedisConnection(without, _SENTINEL_TIMEOUT_SECONDS) as connection:
            return await connection.call(*command)
    except BrokerAuthFailed:
        async with RedisConnection(with_login, _SENTINEL_TIMEOUT_SECONDS) as connection:
            return await connection.call(*command)
