"""Observes the adapter's queues."""

from durable_pools.queues.redis.adonis import lua
from durable_pools.queues.redis.observer import RedisObserver


class AdonisObserver(RedisObserver):
    job_keys = ("pending", "delayed")

    @classmethod
    def look(cls) -> str:
        return lua("adapter", "look")
