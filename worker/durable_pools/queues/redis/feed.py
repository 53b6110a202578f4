"""The messages of one pub/sub channel."""

from durable_pools.queues.redis.connection import Connection
from durable_pools.queues.redis.endpoint import Endpoint

_QUIET_SECONDS = 4


class Subscription:
    """Implements Feed."""

    def __init__(self, endpoint: Endpoint, channel: str, timeout: float) -> None:
        self._connection = Connection(endpoint, timeout)
        self._channel = channel

    async def open(self) -> None:
        await self._connection.close()
        await self._connection.call("SUBSCRIBE", self._channel)

    async def next(self) -> bytes:
        while True:
            reply = await self._connection.receive(_QUIET_SECONDS)
            if type(reply) is list and reply[0] == b"message":
                return bytes(reply[2])

    async def close(self) -> None:
        await self._connection.close()
