"""The statements that claim jobs, and the jobs that are made of their rows."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from durable_pools.queues.jobs import ClaimRequest, ExchangeResult, Job
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.postgres import values
from durable_pools.queues.postgres.claims import Tokens, columns_of
from durable_pools.queues.postgres.connection import Connection, Rows, Statement
from durable_pools.queues.postgres.envelopes import counts_in, tail_of
from durable_pools.wire.messages import HEAD_BYTES

CLAIM_BYTES = 4 * 2**20  # one call must not hold much of a worker's memory
_INLINE_BYTES = 2**17  # of a claim's reply, which must fit the sockets' buffers
_USUAL_MAX_STALLS = 3
_DAY_MS = 86_400_000


class Claiming:
    def __init__(self, connection: Connection, tokens: Tokens, options: LeaseOptions) -> None:
        self._connection = connection
        self._tokens = tokens
        self._options = options
        self.max_stalls = _USUAL_MAX_STALLS if options.max_stalls is None else options.max_stalls
        self.stalled_too_often = f"stalled more than {self.max_stalls} times"
        self.arriving: Sequence[Job] = ()  # claimed, with their data still on its way

    def statements(self, claims: Sequence[ClaimRequest], limit: int) -> list[Statement]:
        """A request's limits must already have room for its count."""
        if not claims:
            return []
        name, queues = "claim", {"queues": [each.queue for each in claims]}
        asked: dict[str, Any] = {"counts": [each.count for each in claims], "limit": limit}
        asked |= {"before": self._tokens.next_start(), "after": self._tokens.ending}
        asked |= {"most_bytes": CLAIM_BYTES, "inline_bytes": _INLINE_BYTES}
        if pairs := [(each.queue, x.name) for each in claims if each.count for x in each.limits]:
            name, scope = "claim_with_permits", self._options.limit_scope
            asked["limited"] = [queue for queue, _ in pairs]
            asked["limits"] = [values.id_of(scope + limit_name) for _, limit_name in pairs]
            asked["life_ms"] = round(self._options.lease * 1000)
        claim = Statement(name, queues | asked)
        return [Statement("promote", queues), claim, Statement("look", queues)]

    async def read(
        self, results: list[Rows], claims: Sequence[ClaimRequest], limit: int, reply: ExchangeResult
    ) -> None:
        """Adds to `reply`. The `results` end with those of `statements`."""
        if not claims:
            return
        *_, claimed, looks = results
        reply.now_ms = now = looks[0][3]
        jobs, without_data = [], []
        for _, queue, job_id, lease, size, enqueued_ms, is_whole, text in sorted(claimed):
            jobs.append(job := self.job(queue, job_id, lease, size, enqueued_ms, tail_of(text)))
            if is_whole:
                job.data = self._cut(text, size)
            else:
                without_data.append(job)
        await self.with_data(without_data)
        reply.jobs += jobs

        # A queue that gave nothing, though there was room, has only rows that others have locked.
        has_room = len(jobs) < limit and sum(job.size for job in jobs) < CLAIM_BYTES
        given = Counter(job.queue for job in jobs)
        for claim, (queue, is_pending, due, _) in zip(claims, looks, strict=True):
            if not is_pending or (has_room and claim.count and not given[queue]):
                due_in = math.inf if due is None else min(max(due - now, 50), _DAY_MS) / 1000
                reply.empty[queue] = due_in

    def job(self, queue: str, job_id: str, lease: str, size: int, queued: int, tail: str) -> Job:
        stalls = counts_in(tail)[1]
        doomed = self.stalled_too_often if stalls > self.max_stalls else None
        ids = job_id.encode(), lease.encode(), tail.encode()
        return Job(queue, *ids, b"", size, queued, stalls, doomed)

    def _cut(self, text: str, size: int) -> bytes:
        return text.encode()[: HEAD_BYTES if size > self._options.max_bytes else None]

    async def with_data(self, jobs: list[Job]) -> list[Job]:
        """A job whose row has gone meanwhile is left with no data, and its settlement with none."""
        if not jobs:
            return jobs
        most = self._options.max_bytes
        asked = columns_of(jobs) | {"max_bytes": most, "cut": HEAD_BYTES}
        size = sum(job.size for job in jobs if job.size <= most)
        self.arriving = jobs
        try:
            (rows,) = await self._connection.run([Statement("data", asked)], reply_bytes=size)
        finally:
            self.arriving = ()
        texts: dict[str, str] = dict(rows)
        for job in jobs:
            job.data = self._cut(texts.get(job.lease.decode(), ""), job.size)
        return jobs
