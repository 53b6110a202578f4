"""What a worker says and hears apart from jobs: heartbeats, beats, events and control messages."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.redis.connection import Connection
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.feed import Subscription
from durable_pools.queues.redis.layout import RedisLayout

KEY_LIFE_SECONDS = 35
_STARTING_LIFE_SECONDS = 6


class RedisPresence(ABC):
    """Implements Presence."""

    def __init__(self, endpoint: Endpoint, layout: Layout, options: LeaseOptions) -> None:
        assert isinstance(layout, RedisLayout)
        self.layout = layout
        self.control = Subscription(endpoint, layout.control_channel, options.timeout)
        self._instance = options.instance
        self._connection = Connection(endpoint, options.timeout)

    @abstractmethod
    async def beat(self, beats: Sequence[bytes]) -> None: ...

    async def announce_starting(self, token: str) -> None:
        key = self.layout.starting_key(token, self._instance)
        await self._connection.call("SET", key, 1, "EX", _STARTING_LIFE_SECONDS)

    async def advertise(self, heartbeats: Mapping[str, bytes], descriptor: bytes | None) -> None:
        values = self._by_key(heartbeats, descriptor)
        await self._connection.pipeline(
            [("SET", key, value, "EX", KEY_LIFE_SECONDS) for key, value in values.items()]
        )

    async def withdraw(self, tokens: Sequence[str]) -> None:
        await self._connection.call("DEL", *self._keys(tokens))

    async def broadcast(self, messages: Sequence[bytes]) -> None:
        channel = self.layout.control_channel
        await self._connection.pipeline([("PUBLISH", channel, message) for message in messages])

    async def close(self) -> None:
        await self._connection.close()
        await self.control.close()

    def _by_key(
        self, heartbeats: Mapping[str, bytes], descriptor: bytes | None
    ) -> dict[str, bytes]:
        layout, instance = self.layout, self._instance
        values = {layout.heartbeat_key(token, instance): each for token, each in heartbeats.items()}
        if descriptor is not None:
            values |= {layout.descriptor_key(token, instance): descriptor for token in heartbeats}
        return values

    def _keys(self, tokens: Sequence[str]) -> list[str]:
        kinds = (self.layout.heartbeat_key, self.layout.descriptor_key)
        return [key(token, self._instance) for token in tokens for key in kinds]
