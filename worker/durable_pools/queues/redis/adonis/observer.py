"""Observes the adapter's queues."""

import time
from collections.abc import Sequence
from typing import Any

from durable_pools.queues.redis.adonis import lua
from durable_pools.queues.redis.observer import RedisObserver

_TOGETHER = 100


class AdonisObserver(RedisObserver):
    @classmethod
    def look(cls) -> str:
        return lua("adapter", "look")

    async def pulse(self, queues: Sequence[str]) -> list[Any]:
        """There is no counter. A job on any queue of a group has the whole group looked at."""
        groups = [queues[at : at + _TOGETHER] for at in range(0, len(queues), _TOGETHER)]
        found = await self.connection.pipeline(
            [("EXISTS", *(f"{queue}pending" for queue in group)) for group in groups]
        )
        now = time.monotonic()
        return [count and now for count, group in zip(found, groups, strict=True) for _ in group]
