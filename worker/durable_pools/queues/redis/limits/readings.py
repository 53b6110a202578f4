"""Reads each limit's use from outside."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec import Struct, msgpack

from durable_pools.queues.readings import LimitQuery, LimitReading
from durable_pools.queues.redis.connection import Connection, Script
from durable_pools.wire.limits import Limit, parse_rate
from durable_pools.wire.messages import now_ms

_LIMITS_PER_CALL = 50
_MAX_STATE_BYTES = 2**17  # a tenant can write anything there

_FOLDER = Path(__file__).parent
_PARTS = [(_FOLDER / part).read_text() for part in ("../clock.lua", "read.lua")]
_READ = Script("\n".join(("#!lua flags=no-writes,allow-oom", *_PARTS)))


class _Window(Struct):
    period: int
    debt: int
    ends: list[int]
    amounts: list[int]
    starts: int
    spent: int


class _Waiter(Struct):
    queue: str
    asks_at: int
    is_held: bool


class _State(Struct):
    """The part of what state.lua stores that a reading needs."""

    paused_until: int = 0
    windows: list[_Window] = []
    line: list[_Waiter] = []


async def read_limits(connection: Connection, queries: Sequence[LimitQuery]) -> list[LimitReading]:
    readings = []
    for at in range(0, len(queries), _LIMITS_PER_CALL):
        some = queries[at : at + _LIMITS_PER_CALL]
        names = chain.from_iterable((query.scope, query.limit.name) for query in some)
        now, *replies = await connection.run(_READ, now_ms(), _MAX_STATE_BYTES, *names)
        for query, reply in zip(some, replies, strict=True):
            readings.append(_parse(query.limit, reply, now))
    return readings


def _parse(limit: Limit, reply: Any, now: int) -> LimitReading:
    if isinstance(reply, bytes):
        return LimitReading(error=reply.decode(errors="replace"))
    running, starting, stored = reply
    try:
        state = msgpack.decode(stored, type=_State) if stored else _State()
    except (ValueError, RecursionError):
        return LimitReading(error="its state is not one that a worker wrote")
    used, cost = 0, 1.0
    if limit.rate:
        allowance, period = parse_rate(limit.rate)
        used = starting
        if window := next((each for each in state.windows if each.period == period * 1000), None):
            used += _used(window, allowance, now)
            cost = max(window.spent / max(window.starts, 1), 1)
    return LimitReading(
        running=running,
        used=used,
        cost=cost,
        paused_ms=max(state.paused_until - now, 0),
        holding_back=frozenset(
            each.queue for each in state.line if each.is_held and each.asks_at + 1000 > now
        ),
    )


def _used(window: _Window, allowance: int, now: int) -> int:
    """Debt is paid only when a worker next asks, so this takes off what is due to be paid."""
    entries = list(zip(window.ends, window.amounts, strict=False))
    idle_periods = max(now - max(window.ends, default=now), 0) // window.period
    debt = max(window.debt - idle_periods * allowance, 0)
    return debt + max(sum(amount for end, amount in entries if end > now), 0)
