"""What a worker says and hears apart from jobs: heartbeats, beats, events and control messages."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence

from durable_pools.queues.endpoint import Endpoint
from durable_pools.queues.layout import Layout
from durable_pools.queues.link import Link

KEY_LIFE_SECONDS = 35
_QUIET_SECONDS = 4


class Presence(ABC):
    def __init__(self, endpoint: Endpoint, layout: Layout, patience: float) -> None:
        self.layout = layout
        self._link = Link(endpoint, patience)
        self._subscription = Link(endpoint, patience)

    @abstractmethod
    async def beat(self, beats: Sequence[bytes]) -> None:
        """Tell the engine that these steps are still running."""

    async def advertise(self, values: Mapping[str, bytes]) -> None:
        await self._link.pipeline(
            [("SET", key, value, "EX", KEY_LIFE_SECONDS) for key, value in values.items()]
        )

    async def withdraw(self, keys: Sequence[str]) -> None:
        await self._link.call("DEL", *keys)

    async def broadcast(self, messages: Sequence[bytes]) -> None:
        channel = self.layout.control_channel
        await self._link.pipeline([("PUBLISH", channel, message) for message in messages])

    async def control_messages(self) -> AsyncIterator[bytes]:
        """Everything on the control channel, until the connection fails."""
        link = self._subscription
        await link.close()
        await link.call("SUBSCRIBE", self.layout.control_channel)
        while True:
            # A half-open connection is silent too. Whatever answers the ping proves it alive.
            reply = await link.receive(_QUIET_SECONDS) or await link.call("PING")
            if reply[0] == b"message":
                yield reply[2]

    async def close(self) -> None:
        await self._link.close()
        await self._subscription.close()
