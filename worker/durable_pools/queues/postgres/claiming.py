"""The statements that claim jobs, and the jobs that are made of their rows."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from durable_pools.queues import adonis
from durable_pools.queues.jobs import (
    DEFAULT_MAX_STALLS,
    MAX_CLAIM_BYTES,
    ClaimRequest,
    ExchangeResult,
    Job,
    PeekRequest,
    QueueRequest,
    ResumeRequest,
)
from durable_pools.queues.lease_tokens import LeaseTokens, length_suffix
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.postgres import values
from durable_pools.queues.postgres.checkpoints import home_of
from durable_pools.queues.postgres.claims import columns_of
from durable_pools.queues.postgres.connection import PostgresConnection, Rows, Statement
from durable_pools.queues.postgres.envelopes import counters_in, counts_in, note_in, tail_of
from durable_pools.wire.messages import HEAD_BYTES

_INLINE_BYTES = 2**17  # of data in a claim's own reply, so that it fits the sockets' buffers
# The bounds on how long to wait for a delayed job before looking again.
_MIN_DUE_IN_MS = 50
_MAX_DUE_IN_MS = 86_400_000


def as_claims(requests: Sequence[QueueRequest]) -> list[ClaimRequest]:
    """The claims and the peeks. One statement serves both, and to it a peek is a claim of none."""
    return [
        ClaimRequest(each.queue, 0) if isinstance(each, PeekRequest) else each
        for each in requests
        if not isinstance(each, ResumeRequest)
    ]


def _seconds_until(due_ms: int, now_ms: int) -> float:
    return min(max(due_ms - now_ms, _MIN_DUE_IN_MS), _MAX_DUE_IN_MS) / 1000


class Claiming:
    def __init__(
        self, connection: PostgresConnection, tokens: LeaseTokens, options: LeaseOptions
    ) -> None:
        self._connection = connection
        self._tokens = tokens
        self._options = options
        max_stalls = options.max_stalls
        self.max_stalls = DEFAULT_MAX_STALLS if max_stalls is None else max_stalls
        self.stalled_too_often = adonis.stalled_too_often(self.max_stalls)
        self.arriving: Sequence[Job] = ()  # claimed, with their data still on its way

    def statements(self, claims: Sequence[ClaimRequest], max_jobs: int) -> list[Statement]:
        """Each request's count must already have been allowed by its limits."""
        if not claims:
            return []
        name = "claim"
        queues = {"queues": [each.queue for each in claims]}
        asked: dict[str, Any] = {"counts": [each.count for each in claims], "max_jobs": max_jobs}
        asked["homes"] = [home_of(each.queue) for each in claims]
        asked["token_prefix"] = self._tokens.next_call_prefix()
        asked["token_suffix"] = length_suffix(self._options.lease_ms)
        asked |= {"max_bytes": MAX_CLAIM_BYTES, "inline_bytes": _INLINE_BYTES}
        if pairs := [(each.queue, x.name) for each in claims if each.count for x in each.limits]:
            name = "claim_with_permits"
            scope = self._options.limit_scope
            asked["limited"] = [queue for queue, _ in pairs]
            asked["limits"] = [values.id_of(scope + limit_name) for _, limit_name in pairs]
            asked["ttl_ms"] = self._options.lease_ms
        claim = Statement(name, queues | asked)
        return [Statement("promote", queues), claim, Statement("look", queues)]

    async def read(
        self,
        results: list[Rows],
        claims: Sequence[ClaimRequest],
        max_jobs: int,
        reply: ExchangeResult,
    ) -> None:
        """Adds to `reply`. The `results` end with those of `statements`."""
        if not claims:
            return
        *_, claimed, looks = results
        *_, now = looks[0]
        reply.now_ms = now
        jobs, without_data = [], []
        for _, queue, job_id, lease, size, enqueued_ms, is_marked, is_whole, text in sorted(
            claimed
        ):
            jobs.append(job := self.job(queue, job_id, lease, size, enqueued_ms, tail_of(text)))
            job.may_have_checkpoint = is_marked
            if is_whole:
                job.data = self._cut(text, size)
            else:
                without_data.append(job)
        await self.with_data(without_data)
        reply.jobs += jobs

        # If a queue gave nothing though there was room, other workers have locked all of its rows.
        # It is reported as empty, so that the worker does not ask again in a busy loop.
        has_room = len(jobs) < max_jobs and sum(job.size for job in jobs) < MAX_CLAIM_BYTES
        given = Counter(job.queue for job in jobs)
        for claim, (queue, is_pending, due, _) in zip(claims, looks, strict=True):
            if not is_pending or (has_room and claim.count and not given[queue]):
                reply.empty[queue] = math.inf if due is None else _seconds_until(due, now)

    def job(self, queue: str, job_id: str, lease: str, size: int, queued: int, tail: str) -> Job:
        stalls = counts_in(tail)[1]
        doomed = self.stalled_too_often if stalls > self.max_stalls else None
        ids = job_id.encode(), lease.encode(), counters_in(tail).encode()
        return Job(queue, *ids, b"", size, queued, stalls, doomed, note_in(tail))

    def _cut(self, text: str, size: int) -> bytes:
        return text.encode()[: HEAD_BYTES if size > self._options.max_bytes else None]

    async def with_data(self, jobs: list[Job]) -> list[Job]:
        """Fetches the jobs' data. A job whose row has gone meanwhile is left with empty data."""
        if not jobs:
            return jobs
        max_bytes = self._options.max_bytes
        asked = columns_of(jobs) | {"max_bytes": max_bytes, "cut": HEAD_BYTES}
        size = sum(job.size for job in jobs if job.size <= max_bytes)
        self.arriving = jobs
        try:
            (rows,) = await self._connection.run([Statement("data", asked)], reply_bytes=size)
        finally:
            self.arriving = ()
        texts: dict[str, str] = dict(rows)
        for job in jobs:
            job.data = self._cut(texts.get(job.lease.decode(), ""), job.size)
        return jobs
