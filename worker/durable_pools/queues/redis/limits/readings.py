"""Reads each limit's use from outside."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec import msgpack

from durable_pools.queues.limit_state import MAX_STATE_BYTES, UNREADABLE, LimitState
from durable_pools.queues.readings import LimitQuery, LimitReading
from durable_pools.queues.redis.connection import Connection, Script
from durable_pools.wire.limits import Limit
from durable_pools.wire.messages import now_ms

_LIMITS_PER_CALL = 50

_FOLDER = Path(__file__).parent
_PARTS = [(_FOLDER / part).read_text() for part in ("../clock.lua", "read.lua")]
_READ = Script("\n".join(("#!lua flags=no-writes,allow-oom", *_PARTS)))


async def read_limits(connection: Connection, queries: Sequence[LimitQuery]) -> list[LimitReading]:
    readings = []
    for at in range(0, len(queries), _LIMITS_PER_CALL):
        some = queries[at : at + _LIMITS_PER_CALL]
        names = chain.from_iterable((query.scope, query.limit.name) for query in some)
        now, *replies = await connection.run(_READ, now_ms(), MAX_STATE_BYTES, *names)
        for query, reply in zip(some, replies, strict=True):
            readings.append(_parse(query.limit, reply, now))
    return readings


def _parse(limit: Limit, reply: Any, now: int) -> LimitReading:
    if isinstance(reply, bytes):
        return LimitReading(error=reply.decode(errors="replace"))
    running, starting, stored = reply
    try:
        state = msgpack.decode(stored, type=LimitState) if stored else LimitState()
    except (ValueError, RecursionError):
        return LimitReading(error=UNREADABLE)
    return state.reading(limit, running, starting, now)
