"""What a worker says and hears apart from jobs: heartbeats, beats, events and control messages."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from durable_pools.queues.endpoint import Endpoint
from durable_pools.queues.feed import Subscription
from durable_pools.queues.layout import Layout
from durable_pools.queues.link import Link

KEY_LIFE_SECONDS = 35


class Presence(ABC):
    def __init__(self, endpoint: Endpoint, layout: Layout, patience: float) -> None:
        self.layout = layout
        self._link = Link(endpoint, patience)
        self.control = Subscription(endpoint, layout.control_channel, patience)

    @abstractmethod
    async def beat(self, beats: Sequence[bytes]) -> None:
        """Tell the engine that these steps are still running."""

    async def advertise(
        self, heartbeats: Mapping[str, bytes], descriptors: Mapping[str, bytes]
    ) -> None:
        """By key. There are descriptors only in a full round, which has every heartbeat too."""
        values = {**heartbeats, **descriptors}
        await self._link.pipeline(
            [("SET", key, value, "EX", KEY_LIFE_SECONDS) for key, value in values.items()]
        )

    async def withdraw(self, keys: Sequence[str]) -> None:
        await self._link.call("DEL", *keys)

    async def broadcast(self, messages: Sequence[bytes]) -> None:
        channel = self.layout.control_channel
        await self._link.pipeline([("PUBLISH", channel, message) for message in messages])

    async def close(self) -> None:
        await self._link.close()
        await self.control.close()
