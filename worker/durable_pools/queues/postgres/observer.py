"""Reads queues from outside. One statement reads them all."""

from collections.abc import Sequence
from typing import Any

from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.postgres import values
from durable_pools.queues.postgres.claims import USUAL_PEER_MS
from durable_pools.queues.postgres.connection import Connection, TableUnusable
from durable_pools.queues.postgres.limits.rows import read_limits
from durable_pools.queues.readings import Holder, LimitQuery, LimitReading, Query, QueueReading

MOST_COUNTED = 50_000  # of each kind of job in a queue. PostgreSQL counts rows one by one.
_MOST_ACTIVE = 1000  # active jobs whose holders are looked up


class PostgresObserver:
    """Implements Observer."""

    def __init__(self, connection: Connection, most_counted: int | None = MOST_COUNTED) -> None:
        self.connection = connection
        self._most_counted = most_counted

    async def read(self, queries: Sequence[Query]) -> list[QueueReading]:
        try:
            rows = await self.connection.fetch(
                "observe",
                queues=[query.queue for query in queries],
                aheads=[query.ahead_ms for query in queries],
                peers=[query.peer_ms or USUAL_PEER_MS for query in queries],
                most=self._most_counted,
                most_active=_MOST_ACTIVE,
            )
        except TableUnusable:
            raise
        except BrokerRefused as error:
            if (half := len(queries) // 2) == 0:
                return [QueueReading(error=str(error))] * len(queries)
            return await self.read(queries[:half]) + await self.read(queries[half:])
        return list(map(_parse, rows))

    async def have_jobs(self, groups: Sequence[tuple[str, ...]]) -> list[bool]:
        try:
            rows = await self.connection.fetch("look", queues=[q for each in groups for q in each])
        except TableUnusable:
            raise
        except BrokerRefused:
            if (half := len(groups) // 2) == 0:
                return [False] * len(groups)
            return await self.have_jobs(groups[:half]) + await self.have_jobs(groups[half:])
        busy = {queue for queue, is_pending, due, _ in rows if is_pending or due is not None}
        return [not busy.isdisjoint(group) for group in groups]

    async def read_limits(self, queries: Sequence[LimitQuery]) -> list[LimitReading]:
        return await read_limits(self.connection, queries)

    async def values(self, keys: Sequence[str], max_bytes: int) -> list[bytes | int | None]:
        return await values.get(self.connection, keys, max_bytes)


def _parse(row: tuple[Any, ...]) -> QueueReading:
    waiting, delayed, due, due_ahead, oldest, active, holders, counts = row
    held = dict(zip(holders or (), counts or (), strict=True))
    return QueueReading(
        waiting=waiting + due,
        active=active,
        delayed=delayed - due,
        upcoming=due_ahead - due,
        oldest_ms=oldest or 0,
        orphaned=held.pop("", 0),
        holders={_holder(text): count for text, count in held.items()},
    )


def _holder(text: str) -> Holder:
    if text == "other":
        return Holder()
    instance, started, _ = text.split(":")
    return Holder(instance, int(started))
