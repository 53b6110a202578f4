"""What a worker says and hears apart from jobs: heartbeats, beats, events and control messages."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.redis.connection import Connection
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.feed import Subscription
from durable_pools.queues.redis.layout import DIRECTIVES_FIELD, RedisLayout
from durable_pools.queues.worker_keys import KEY_LIFE_SECONDS, STARTING_LIFE_SECONDS

_WRITE_BYTES = 2**20  # of descriptors in one round trip


class RedisPresence(ABC):
    """Implements Presence."""

    def __init__(self, endpoint: Endpoint, layout: Layout, options: LeaseOptions) -> None:
        assert isinstance(layout, RedisLayout)
        self.layout = layout
        self.control = Subscription(endpoint, layout.control_channel, options.timeout)
        self._instance = options.instance
        self._descriptor: bytes | None = None  # as it was last written
        self._connection = Connection(endpoint, options.timeout)

    @abstractmethod
    async def beat(self, beats: Sequence[bytes]) -> None: ...

    async def announce_starting(self, token: str) -> None:
        key = self.layout.starting_key(token, self._instance)
        await self._connection.call("SET", key, 1, "EX", STARTING_LIFE_SECONDS)

    async def advertise(self, heartbeats: Mapping[str, bytes], descriptor: bytes | None) -> None:
        if descriptor is not None:
            await self._keep_descriptors(list(heartbeats), descriptor)
        key, instance = self.layout.heartbeat_key, self._instance
        await self._connection.pipeline(
            [
                ("SET", key(token, instance), heartbeat, "EX", KEY_LIFE_SECONDS)
                for token, heartbeat in heartbeats.items()
            ]
        )

    async def withdraw(self, tokens: Sequence[str]) -> None:
        await self._connection.call("DEL", *self._keys(tokens))

    async def directives(self, key: str) -> bytes | None:
        document: bytes | None = await self._connection.call("HGET", key, DIRECTIVES_FIELD)
        return document

    async def broadcast(self, messages: Sequence[bytes]) -> None:
        channel = self.layout.control_channel
        await self._connection.pipeline([("PUBLISH", channel, message) for message in messages])

    async def close(self) -> None:
        await self._connection.close()
        await self.control.close()

    async def _keep_descriptors(self, tokens: Sequence[str], descriptor: bytes) -> None:
        """A descriptor lists every name, and is stored once for each. To write them all in each
        round would take traffic that grows with the square of the names, so they are extended.
        """
        keys = [self.layout.descriptor_key(token, self._instance) for token in tokens]
        if descriptor == self._descriptor:
            life_ms = KEY_LIFE_SECONDS * 1000
            extended = await self._connection.pipeline([("PEXPIRE", key, life_ms) for key in keys])
            keys = [key for key, exists in zip(keys, extended, strict=True) if not exists]
        at_once = max(_WRITE_BYTES // len(descriptor), 1)
        for at in range(0, len(keys), at_once):
            await self._connection.pipeline(
                [
                    ("SET", key, descriptor, "EX", KEY_LIFE_SECONDS)
                    for key in keys[at : at + at_once]
                ]
            )
        self._descriptor = descriptor

    def _keys(self, tokens: Sequence[str]) -> list[str]:
        kinds = (self.layout.heartbeat_key, self.layout.descriptor_key)
        return [key(token, self._instance) for token in tokens for key in kinds]
