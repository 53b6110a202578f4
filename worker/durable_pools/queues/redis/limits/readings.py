"""Reads the use of limits, for an Observer."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from msgspec import msgpack

from durable_pools.queues.limits import MAX_STATE_BYTES, UNREADABLE, LimitState
from durable_pools.queues.readings import LimitQuery, LimitReading
from durable_pools.queues.redis import scripts
from durable_pools.queues.redis.connection import RedisConnection
from durable_pools.wire.limits import Limit

_LIMITS_PER_CALL = 50


async def read_limits(
    connection: RedisConnection, queries: Sequence[LimitQuery]
) -> list[LimitReading]:
    readings = []
    for at in range(0, len(queries), _LIMITS_PER_CALL):
        some = queries[at : at + _LIMITS_PER_CALL]
        names = chain.from_iterable((query.scope, query.limit.name) for query in some)
        now, *replies = await connection.run(scripts.READ_LIMITS, MAX_STATE_BYTES, *names)
        for query, reply in zip(some, replies, strict=True):
            readings.append(_parse(query.limit, reply, now))
    return readings


def _parse(limit: Limit, reply: Any, now: int) -> LimitReading:
    if isinstance(reply, bytes):
        return LimitReading(error=scripts.READ_LIMITS.with_origins(reply.decode(errors="replace")))
    running, starting, stored = reply
    try:
        state = msgpack.decode(stored, type=LimitState) if stored else LimitState()
    except (ValueError, RecursionError):
        return LimitReading(error=UNREADABLE)
    return state.reading(limit, running, starting, now)
