"""Implements Finder on PostgreSQL, with one statement that reads one snapshot and locks no row."""

import time
from collections import Counter
from collections.abc import Sequence

from durable_pools.queues.adonis import UNRENEWED_PEER_LEASE_MS
from durable_pools.queues.postgres.connection import PostgresConnection
from durable_pools.queues.postgres.payloads import Payloads
from durable_pools.queues.search import MAX_FOUND, START_BYTES, Found, FoundJob, JobState

_MAX_SEARCHED = 1_000_000  # of a queue's waiting jobs, so that the statement is soon over


class PostgresFinder:
    def __init__(self, connection: PostgresConnection) -> None:
        self._connection = connection

    async def find(self, queue: str, texts: Sequence[bytes], deadline: float) -> Found:
        if time.monotonic() >= deadline:
            return Found([], is_whole=False)
        rows = await self._connection.fetch(
            "search",
            queue=queue,
            texts=Payloads(texts),
            length=START_BYTES,
            most=MAX_FOUND,
            max_rows=_MAX_SEARCHED,
            peer_ms=UNRENEWED_PEER_LEASE_MS,
        )
        jobs = [FoundJob(JobState(state), start.encode(), *rest) for state, start, *rest in rows]
        is_full = MAX_FOUND in Counter(job.state for job in jobs).values()
        return Found(jobs, not is_full and all(job.place < _MAX_SEARCHED for job in jobs))
