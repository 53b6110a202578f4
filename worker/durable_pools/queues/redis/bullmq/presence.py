"""On BullMQ, beats are published on a channel, and a worker is also listed in the registry."""

import os
import time
from collections.abc import Mapping, Sequence

from durable_pools.queues import registry
from durable_pools.queues.bullmq import BullmqNames
from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.redis import scripts
from durable_pools.queues.redis.backlog import BullBacklog
from durable_pools.queues.redis.control import publish
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.presence import RedisPresence
from durable_pools.queues.worker_keys import HEARTBEAT_TTL_SECONDS

_PRUNE_EVERY_SECONDS = 300


class BullPresence(RedisPresence):
    layout: BullmqNames
    _backlog_type = BullBacklog

    def __init__(self, endpoint: Endpoint, layout: Layout, options: LeaseOptions) -> None:
        super().__init__(endpoint, layout, options)
        self._field = registry.field(options.instance, os.urandom(4).hex())
        self._prune_at = 0.0

    async def beat(self, beats: Sequence[bytes]) -> None:
        await publish(self._connection, self.layout.beat_channel, beats)

    async def advertise(self, heartbeats: Mapping[str, bytes], descriptor: bytes | None) -> None:
        """The registry gets only each full refresh."""
        await super().advertise(heartbeats, descriptor)
        if descriptor is None:
            return
        entry = registry.entry(self._instance, heartbeats, descriptor, HEARTBEAT_TTL_SECONDS)
        prunes = time.monotonic() >= self._prune_at
        key = self.layout.registry_key
        await self._connection.run(scripts.BULLMQ_REGISTER, key, self._field, entry, int(prunes))
        if prunes:
            self._prune_at = time.monotonic() + _PRUNE_EVERY_SECONDS

    async def withdraw(self, groups: Sequence[str]) -> None:
        await super().withdraw(groups)
        await self._connection.call("HDEL", self.layout.registry_key, self._field)
