"""Implements FailureStore as rows of the jobs table. Each task queue has a queue of them.

A row is `completed`, has its label's name as its id, and expires at its `execute_at`.
"""

from collections.abc import Sequence

from durable_pools.queues.failures import MAX_RECORDS, Label
from durable_pools.queues.postgres import values
from durable_pools.queues.postgres.connection import PostgresConnection, Statement
from durable_pools.queues.postgres.layout import own_queue
from durable_pools.queues.postgres.payloads import Payloads


def home_of(queue: str) -> str:
    return values.id_of(f"{own_queue(queue)}:failures:{queue}")


def expiry(queues: Sequence[str]) -> Statement:
    return Statement("expire_rows", {"queues": list(map(home_of, queues))})


class PostgresFailures:
    def __init__(self, connection: PostgresConnection) -> None:
        self._connection = connection

    async def put(self, records: Sequence[tuple[Label, bytes]], ttl_ms: int) -> None:
        rows = _rows([label for label, _ in records])
        given = {**rows, "records": Payloads([data for _, data in records]), "ttl_ms": ttl_ms}
        # When one of these expires, any worker of the namespace removes that whole queue. So the
        # records of a pool that has been deleted go too.
        homes = values.put(dict.fromkeys(sorted(rows["queues"]), b"{}"), ttl_ms / 1000)
        await self._connection.run([Statement("put_failures", given), homes])

    async def labels(self, queues: Sequence[str]) -> list[Label]:
        by_home = {home_of(queue): queue for queue in queues}
        rows = await self._connection.fetch("failures", homes=[*by_home], most=2 * MAX_RECORDS)
        return list(filter(None, (Label.parse(by_home[home], name) for home, name in rows)))

    async def get(self, labels: Sequence[Label]) -> list[bytes | None]:
        statement = Statement("get_rows", _rows(labels))
        (rows,) = await self._connection.run([statement], sum(each.size for each in labels))
        found = {name: text.encode() for name, text in rows}
        return [found.get(label.name) for label in labels]

    async def remove(self, labels: Sequence[Label]) -> None:
        await self._connection.fetch("remove_failures", **_rows(labels))


def _rows(labels: Sequence[Label]) -> dict[str, list[str]]:
    return {"ids": [x.name for x in labels], "queues": [home_of(x.queue) for x in labels]}
