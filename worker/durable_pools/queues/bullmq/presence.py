"""On BullMQ, beats are published on a channel."""

from collections.abc import Sequence

from durable_pools.queues.bullmq.layout import BullLayout
from durable_pools.queues.presence import Presence


class BullPresence(Presence):
    layout: BullLayout

    async def beat(self, beats: Sequence[bytes]) -> None:
        await self._link.pipeline([("PUBLISH", self.layout.beat_channel, beat) for beat in beats])
