"""On BullMQ, beats are published on a channel."""

from collections.abc import Sequence

from durable_pools.queues.redis.bullmq.layout import BullLayout
from durable_pools.queues.redis.presence import RedisPresence


class BullPresence(RedisPresence):
    layout: BullLayout

    async def beat(self, beats: Sequence[bytes]) -> None:
        await self._connection.pipeline(
            [("PUBLISH", self.layout.beat_channel, beat) for beat in beats]
        )
