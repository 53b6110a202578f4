"""Observes BullMQ queues."""

from pathlib import Path

from durable_pools.queues.redis.observer import RedisObserver


class BullObserver(RedisObserver):
    job_keys = ("wait", "prioritized", "delayed")

    @classmethod
    def look(cls) -> str:
        return Path(__file__).with_name("look.lua").read_text()
