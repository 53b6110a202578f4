"""Implements Observer on PostgreSQL.

One statement reads all the queues. If the server refuses it, the list is halved until the queue at
fault stands alone.
"""

from collections.abc import Sequence
from typing import Any

from durable_pools.queues.adonis import UNRENEWED_PEER_LEASE_MS
from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.lease_tokens import parse_holder
from durable_pools.queues.postgres import values
from durable_pools.queues.postgres.connection import PostgresConnection
from durable_pools.queues.postgres.errors import TableUnusable
from durable_pools.queues.postgres.limits.rows import read_limits
from durable_pools.queues.readings import LimitQuery, LimitReading, Query, QueueReading

MAX_COUNTED = 50_000  # of each kind of job in a queue. PostgreSQL counts rows one by one.
_MAX_ACTIVE = 1000  # active jobs whose holders are looked up


class PostgresObserver:
    def __init__(
        self, connection: PostgresConnection, max_counted: int | None = MAX_COUNTED
    ) -> None:
        self.connection = connection
        self._max_counted = max_counted

    async def read(self, queries: Sequence[Query]) -> list[QueueReading]:
        try:
            rows = await self.connection.fetch(
                "observe",
                queues=[query.queue for query in queries],
                aheads=[query.ahead_ms for query in queries],
                peers=[query.peer_ms or UNRENEWED_PEER_LEASE_MS for query in queries],
                max_rows=self._max_counted,
                max_active=_MAX_ACTIVE,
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
        holders={parse_holder(text): count for text, count in held.items()},
    )
