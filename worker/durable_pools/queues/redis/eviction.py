"""Refuses a Redis that drops jobs when it is full. The engine never sends a job again."""

import re

from durable_pools.queues.errors import BrokerUnsupported
from durable_pools.queues.redis.connection import RedisConnection


async def require_no_eviction(connection: RedisConnection) -> None:
    """It passes if the server hides its policy, or denies INFO."""
    (reply,) = await connection.attempt([("INFO", "memory")])
    text = reply.decode(errors="replace") if isinstance(reply, bytes) else ""
    if found := re.search(r"^maxmemory_policy:(allkeys-\S+)", text, re.MULTILINE):
        raise BrokerUnsupported(
            f"Redis at {connection.endpoint} has the maxmemory-policy {found[1]}, so it drops jobs "
            "when it is full, and their runs would hang. Set its maxmemory-policy to noeviction"
        )
