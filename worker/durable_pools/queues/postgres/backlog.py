"""Implements Backlog on PostgreSQL."""

import json
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256

from durable_pools.queues import backlog
from durable_pools.queues.adonis import DEFAULT_PRIORITY, LAST_PRIORITY, MAX_UNREAD_WAITING_BEATS
from durable_pools.queues.jobs import Message
from durable_pools.queues.layout import Layout
from durable_pools.queues.postgres.connection import PostgresConnection, Statement
from durable_pools.queues.postgres.failures import PostgresFailures, expiry
from durable_pools.queues.postgres.layout import own_queue
from durable_pools.queues.postgres.messages import Ids, add
from durable_pools.queues.postgres.values import id_of
from durable_pools.wire.control import MAX_CLOCK_SKEW_MS, Ending, RunChanges
from durable_pools.wire.messages import Kind

_MAX_CHANGES = 2000  # in one call


class PostgresBacklog:
    def __init__(self, connection: PostgresConnection) -> None:
        self._connection = connection
        self._ids = Ids()
        self.failures = PostgresFailures(connection)

    async def record(self, queues: Sequence[str], changes: RunChanges) -> None:
        items = list(changes.items())
        rows = _rows_of(queues)
        for at in range(0, len(items), _MAX_CHANGES):
            # As JSON, since PostgreSQL's text can hold neither a NUL nor half a surrogate pair.
            some = {json.dumps(run_id): each for run_id, each in items[at : at + _MAX_CHANGES]}
            statements = []
            if starts := [_hashed(run) for run, ending in some.items() if ending is None]:
                statements.append(Statement("forget_endings", {**rows, "ids": starts}))
            if scores := {run: ending.score for run, ending in some.items() if ending}:
                ended = {"ids": [*map(_hashed, scores)], "runs": [*scores]}
                values = {**rows, **ended, "scores": [*scores.values()]}
                statements.append(Statement("record_endings", values))
            await self._connection.run(statements)

    async def ended_runs(self, queue: str) -> dict[str, Ending]:
        found = {}
        for run, score in await self._connection.fetch("ended_runs", record=_own("ended", queue)):
            with suppress(ValueError, RecursionError):
                found[str(json.loads(run))] = Ending.from_score(score)
        return found

    async def tidy(self, queues: Sequence[str]) -> dict[str, int]:
        ages = {"sample": backlog.AGE_SAMPLE, "unsure_ms": backlog.UNSURE_AGE_MS}
        values = {**_rows_of(queues), **ages, "margin_ms": MAX_CLOCK_SKEW_MS}
        statements = [Statement("trim_records", values), Statement("forget_failed", values)]
        horizons, *_ = await self._connection.run([*statements, expiry(queues)])
        return dict(horizons)

    async def take_turn(self, queues: Sequence[str], most: int) -> dict[str, list[bytes]]:
        rows = await self._connection.fetch(
            "take_turn",
            **_rows_of(queues),
            locks=[_own("beating", queue) for queue in queues],
            lock_ms=backlog.BEAT_LOCK_MS,
            min_wait_ms=backlog.MIN_WAIT_FOR_BEAT_MS,
            most=most,
        )
        turns: dict[str, list[bytes]] = {}
        for queue, job_id in rows:
            turns.setdefault(queue, []).append(job_id.encode())
        return turns

    async def starts(self, queue: str, jobs: Sequence[bytes]) -> list[bytes]:
        ids = [job.decode() for job in jobs]
        length = backlog.TASK_START_BYTES
        rows = await self._connection.fetch("starts", queue=queue, ids=ids, length=length)
        found: dict[str, str] = dict(rows)
        return [found.get(job_id, "").encode() for job_id in ids]

    async def first(self, queue: str) -> bytes:
        rows = await self._connection.fetch("first", queue=queue, length=backlog.TASK_START_BYTES)
        return b"".join(start.encode() for (start,) in rows)

    async def beat(self, layout: Layout, beats: Sequence[bytes]) -> None:
        queue = layout.queue(Kind.BEAT)
        count = MAX_UNREAD_WAITING_BEATS - 1
        if not await self._connection.fetch("has_more_than", queue=queue, count=count):
            lowest = DEFAULT_PRIORITY - LAST_PRIORITY
            messages = [Message(Kind.BEAT, queue, beat, lowest) for beat in beats]
            await self._connection.run([add(messages, [self._ids.next() for _ in beats])])


def _rows_of(queues: Sequence[str]) -> dict[str, object]:
    return {
        "queues": list(queues),
        "records": [_own("ended", queue) for queue in queues],
        "owners": [own_queue(queue) for queue in queues],
        "ttl_ms": backlog.RECORD_TTL_MS,
    }


def _own(what: str, queue: str) -> str:
    """The name of something that we keep for a queue."""
    return id_of(f"{own_queue(queue)}:{what}:{queue.rpartition(':')[2]}")


def _hashed(run: str) -> str:
    return sha256(run.encode()).hexdigest()
