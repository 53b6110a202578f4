"""Implements Presence on Redis: heartbeats, descriptors, directives and control messages."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.redis.backlog import RedisBacklog
from durable_pools.queues.redis.connection import RedisConnection
from durable_pools.queues.redis.control import Subscription, publish
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.layout import DIRECTIVES_FIELD
from durable_pools.queues.worker_keys import HEARTBEAT_TTL_SECONDS, STARTING_TTL_SECONDS

_DESCRIPTOR_BYTES_PER_CALL = 2**20


class RedisPresence(ABC):
    """A transport adds its own way to send beats."""

    _backlog_type: ClassVar[type[RedisBacklog]]

    def __init__(self, endpoint: Endpoint, layout: Layout, options: LeaseOptions) -> None:
        self.layout = layout
        self.control = Subscription(
            endpoint, layout.control_channel, options.timeout, options.other_channels
        )
        self._instance = options.instance
        self._descriptor: bytes | None = None  # as it was last written
        self._connection = RedisConnection(endpoint, options.timeout)
        self.backlog = self._backlog_type(self._connection)

    @abstractmethod
    async def beat(self, beats: Sequence[bytes]) -> None: ...

    async def server_id(self) -> str:
        return await self._connection.server_id()

    async def announce_starting(self, group: str) -> None:
        key = self.layout.starting_key(group, self._instance)
        await self._connection.call("SET", key, 1, "EX", STARTING_TTL_SECONDS)

    async def advertise(self, heartbeats: Mapping[str, bytes], descriptor: bytes | None) -> None:
        if descriptor is not None:
            await self._keep_descriptors(list(heartbeats), descriptor)
        key = self.layout.heartbeat_key
        await self._connection.pipeline(
            [
                ("SET", key(group, self._instance), heartbeat, "EX", HEARTBEAT_TTL_SECONDS)
                for group, heartbeat in heartbeats.items()
            ]
        )

    async def withdraw(self, groups: Sequence[str]) -> None:
        await self._connection.call("DEL", *self._keys(groups))

    async def directives(self, key: str) -> bytes | None:
        document: bytes | None = await self._connection.call("HGET", key, DIRECTIVES_FIELD)
        return document

    async def broadcast(self, messages: Sequence[bytes]) -> None:
        await publish(self._connection, self.layout.control_channel, messages)

    async def close(self) -> None:
        await self._connection.close()
        await self.control.close()

    async def _keep_descriptors(self, groups: Sequence[str], descriptor: bytes) -> None:
        """Writes the descriptors only if they have changed or gone, and otherwise extends them.

        A descriptor lists every name and is stored once for each name. So writing them all at each
        refresh would take traffic that grows with the square of the names.
        """
        keys = [self.layout.descriptor_key(group, self._instance) for group in groups]
        if descriptor == self._descriptor:
            ttl_ms = HEARTBEAT_TTL_SECONDS * 1000
            extended = await self._connection.pipeline([("PEXPIRE", key, ttl_ms) for key in keys])
            keys = [key for key, exists in zip(keys, extended, strict=True) if not exists]
        at_once = max(_DESCRIPTOR_BYTES_PER_CALL // len(descriptor), 1)
        for at in range(0, len(keys), at_once):
            await self._connection.pipeline(
                [
                    ("SET", key, descriptor, "EX", HEARTBEAT_TTL_SECONDS)
                    for key in keys[at : at + at_once]
                ]
            )
        self._descriptor = descriptor

    def _keys(self, groups: Sequence[str]) -> list[str]:
        kinds = (self.layout.heartbeat_key, self.layout.descriptor_key)
        return [key(group, self._instance) for group in groups for key in kinds]
