"""The two halves of the transaction that applies LimitUpdates and gives out permits."""

import math
from collections import Counter
from collections.abc import Sequence

import msgspec

from durable_pools.queues.jobs import (
    ClaimRequest,
    ExchangeResult,
    Job,
    LimitUpdates,
    Permits,
    QueueRequest,
    ResumeRequest,
)
from durable_pools.queues.limits import (
    MAX_STATE_BYTES,
    STATE_TTL_MS,
    UNREADABLE,
    LimitUsage,
    PermitAllocator,
)
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.postgres import values
from durable_pools.queues.postgres.claiming import as_claims
from durable_pools.queues.postgres.connection import Rows, Statement
from durable_pools.queues.postgres.limits.rows import counting, parse_state, permit_columns


def needs_permits(request: QueueRequest) -> bool:
    if isinstance(request, ClaimRequest):
        return bool(request.limits)
    return isinstance(request, ResumeRequest)


class LimitTransaction:
    def __init__(
        self,
        options: LeaseOptions,
        requests: Sequence[QueueRequest],
        max_jobs: int,
        updates: LimitUpdates,
    ) -> None:
        self._scope = options.limit_scope
        self._lease_ms = options.lease_ms
        self._resumes = [each for each in requests if isinstance(each, ResumeRequest)]
        self._claims = as_claims(requests)
        self._max_jobs = max_jobs
        self._updates = updates
        self._asking: list[ClaimRequest | ResumeRequest] = [*self._claims, *self._resumes]
        names = {limit.name for each in self._asking for limit in each.limits}
        reported = updates.started + updates.kept + updates.returned
        names.update(name for each in reported for name in each.limits)
        # Every worker locks them in the same order, so there is no deadlock.
        self._names = sorted(names.union(updates.charges, updates.pauses))
        self._keys = [self._scope + name for name in self._names]
        self._resumed: list[Job] = []
        self._allocator = PermitAllocator(usage={}, now_ms=0)
        self.allowed: list[ClaimRequest] = []  # what may be claimed, once `decide` has been called

    def reads(self) -> list[Statement]:
        rows = values.rows_of(self._keys)
        scope = self._scope
        # A job that asks to resume may have been given permits in a reply that was lost.
        asking_again = [_permits_of(job, each) for each in self._resumes for job in each.jobs]
        queues = {"queues": [each.queue for each in self._claims]}
        horizon_ms = None if self._updates.horizon_ms == math.inf else int(self._updates.horizon_ms)
        kept = permit_columns(scope, self._updates.kept) | {"ttl_ms": self._lease_ms}
        return [
            Statement("lock_limits", rows | {"ttl_ms": STATE_TTL_MS, "max_bytes": MAX_STATE_BYTES}),
            Statement("start_permits", permit_columns(scope, self._updates.started)),
            *([Statement("keep_permits", kept)] if self._updates.kept else ()),
            Statement(
                "return_permits", permit_columns(scope, self._updates.returned + asking_again)
            ),
            Statement("remove_expired_permits", {"limits": rows["ids"], "horizon": horizon_ms}),
            counting(self._keys, horizon_ms),
            Statement("promote", queues),
            Statement("count_waiting", queues | {"counts": [each.count for each in self._claims]}),
        ]

    def decide(self, results: list[Rows]) -> list[Statement]:
        """Takes the results of `reads`. Returns the writes, which the claim itself must follow."""
        states, *_, expired, counts, _, waiting = results
        abandoned = Counter(row for row, was_starting in expired if was_starting)
        usage = {}
        now_ms = 0
        for name, (row, text), counted in zip(self._names, states, counts, strict=True):
            running, starting, now_ms = counted
            if state := parse_state(text):
                usage[name] = LimitUsage(
                    state=state, running=running, starting=starting, abandoned=abandoned[row]
                )
        self._allocator = allocator = PermitAllocator(usage=usage, now_ms=now_ms)
        allocator.apply(self._updates)

        granted = []
        wanted = [len(each.jobs) for each in self._resumes]
        given = allocator.share_out(self._resumes, wanted, math.inf)
        for request, count in zip(self._resumes, given, strict=True):
            self._resumed += request.jobs[:count]
            granted += [_permits_of(job, request) for job in request.jobs[:count]]
        given = allocator.share_out(self._claims, [count for (count,) in waiting], self._max_jobs)
        self.allowed = [
            ClaimRequest(each.queue, count, each.limits)
            for each, count in zip(self._claims, given, strict=True)
        ]
        writes = []
        for name, each in usage.items():
            row = {self._scope + name: msgspec.json.encode(each.state)}
            writes.append(values.put(row, each.state.ttl_ms(now_ms) / 1000))
        if granted:
            ttl = {"ttl_ms": self._lease_ms}
            writes.append(Statement("grant_permits", permit_columns(self._scope, granted) | ttl))
        return writes

    def report(self, reply: ExchangeResult) -> None:
        """Call it once the transaction has committed, and the claimed jobs are in the reply."""
        held_back = self._allocator.held_back
        reply.limited = {queue: held_back[queue] for queue in held_back.keys() - reply.empty.keys()}
        reply.resumed = self._resumed
        unreadable = (name for name in self._names if name not in self._allocator.usage)
        reply.errors += (f"{self._scope}{name} {UNREADABLE}" for name in unreadable)
        limits = {each.queue: each.limits for each in self._asking}
        for job in (*reply.jobs, *reply.resumed):
            job.permits = tuple(limit.name for limit in limits[job.queue])


def _permits_of(job: Job, request: ResumeRequest) -> Permits:
    return Permits(job.lease, tuple(limit.name for limit in request.limits))
