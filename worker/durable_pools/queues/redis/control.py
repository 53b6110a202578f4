"""Redis's pub/sub channels, which carry control messages and, on BullMQ, a tenant's feeds."""

import time
from collections.abc import Collection, Sequence

from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.redis.acl_check import allowed_channels
from durable_pools.queues.redis.connection import RedisConnection
from durable_pools.queues.redis.endpoint import Endpoint

_PING_AFTER_SECONDS = 4  # of silence, to notice a dead connection
_ASK_AGAIN_SECONDS = 30  # whether a channel that was denied has been granted


class Subscription:
    """Implements Feed and ControlFeed.

    Another namespace may own one of the `others`, so the user is not expected to have them all.
    """

    def __init__(
        self, endpoint: Endpoint, channel: str, timeout: float, others: Collection[str] = ()
    ) -> None:
        self._connection = RedisConnection(endpoint, timeout)
        self._timeout = timeout
        self._own = self.channel = channel
        self._others = others
        self._denied: set[str] = set()
        self._ask_at = 0.0

    async def open(self) -> None:
        await self._connection.close()
        self._denied = set(self._others)
        await self._connection.call("SUBSCRIBE", self._own, *await self._newly_allowed())

    async def next(self) -> bytes:
        while True:
            is_due = self._denied and time.monotonic() >= self._ask_at
            if is_due and (granted := await self._newly_allowed()):
                await self._connection.send("SUBSCRIBE", *granted)
            reply = await self._connection.receive(_PING_AFTER_SECONDS)
            if type(reply) is list and reply[0] == b"message":
                self.channel = reply[1].decode()
                return bytes(reply[2])

    async def close(self) -> None:
        await self._connection.close()

    async def _newly_allowed(self) -> set[str]:
        self._ask_at = time.monotonic() + _ASK_AGAIN_SECONDS
        if not self._denied:
            return set()
        try:
            async with RedisConnection(self._connection.endpoint, self._timeout) as connection:
                allowed = await allowed_channels(connection, self._denied)
        except BrokerRefused:  # a user that is only for the control plane may run no script
            allowed = {each for each in self._denied if await self._can_subscribe(each)}
        self._denied -= allowed
        return allowed

    async def _can_subscribe(self, channel: str) -> bool:
        async with RedisConnection(self._connection.endpoint, self._timeout) as connection:
            (reply,) = await connection.attempt([("SUBSCRIBE", channel)])
        return not isinstance(reply, BrokerRefused)


class RedisControlPlane:
    """Implements ControlPlane."""

    def __init__(self, endpoint: Endpoint, channel: str, options: LeaseOptions) -> None:
        self._connection = RedisConnection(endpoint, options.timeout, ping_if_idle=True)
        self._channel = channel
        self._options = options

    def feed(self) -> Subscription:
        options = self._options
        endpoint = self._connection.endpoint
        return Subscription(endpoint, self._channel, options.timeout, options.other_channels)

    async def broadcast(self, messages: Sequence[bytes]) -> None:
        await publish(self._connection, self._channel, messages)

    async def close(self) -> None:
        await self._connection.close()


async def publish(connection: RedisConnection, channel: str, messages: Sequence[bytes]) -> None:
    await connection.pipeline([("PUBLISH", channel, message) for message in messages])
