"""Observes BullMQ queues."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from durable_pools.queues.redis.observer import RedisObserver


class BullObserver(RedisObserver):
    @classmethod
    def look(cls) -> str:
        return Path(__file__).with_name("look.lua").read_text()

    async def pulse(self, queues: Sequence[str]) -> list[Any]:
        return await self.values([f"{queue}id" for queue in queues])
