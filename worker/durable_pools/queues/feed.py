"""Messages that nobody acknowledges: control, replies and live events."""

from abc import ABC, abstractmethod

from durable_pools.queues.endpoint import Endpoint
from durable_pools.queues.link import Link

_QUIET_SECONDS = 4


class Feed(ABC):
    @abstractmethod
    async def open(self) -> None:
        """Begin to listen, or begin again after an error."""

    @abstractmethod
    async def next(self) -> bytes: ...

    @abstractmethod
    async def close(self) -> None: ...


class Subscription(Feed):
    def __init__(self, endpoint: Endpoint, channel: str, patience: float) -> None:
        self._link = Link(endpoint, patience)
        self._channel = channel

    async def open(self) -> None:
        await self._link.close()
        await self._link.call("SUBSCRIBE", self._channel)

    async def next(self) -> bytes:
        while True:
            # A half-open connection is silent too. Whatever answers the ping proves it alive.
            reply = await self._link.receive(_QUIET_SECONDS) or await self._link.call("PING")
            if reply[0] == b"message":
                return bytes(reply[2])

    async def close(self) -> None:
        await self._link.close()
