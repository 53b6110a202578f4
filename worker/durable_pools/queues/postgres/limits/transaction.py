"""The two halves of a transaction that tells limits what has happened, and claims under them."""

import math
from collections import Counter
from collections.abc import Sequence

import msgspec

from durable_pools.queues.jobs import ClaimRequest, ExchangeResult, Job, LimitUpdates, Permits
from durable_pools.queues.limit_state import MAX_STATE_BYTES, UNREADABLE, LimitState
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.postgres import values
from durable_pools.queues.postgres.connection import Rows, Statement
from durable_pools.queues.postgres.limits.permits import Allocator, Use
from durable_pools.queues.postgres.limits.rows import counting, parse_state, permit_columns
from durable_pools.queues.postgres.limits.windows import span

_KEEP = 90_000  # seconds for which a state outlives its use, which is more than the longest lease


def needs_permits(claim: ClaimRequest) -> bool:
    return bool(claim.resume or (claim.limits and claim.count))


class LimitTransaction:
    def __init__(
        self,
        options: LeaseOptions,
        claims: Sequence[ClaimRequest],
        most: int,
        updates: LimitUpdates,
    ) -> None:
        self._scope, self._life_ms = options.limit_scope, round(options.lease * 1000)
        self._resumes = [each for each in claims if each.resume]
        self._claims = [each for each in claims if not each.resume]
        self._most, self._updates = most, updates
        names = {limit.name for each in claims if needs_permits(each) for limit in each.limits}
        names.update(name for each in updates.started + updates.returned for name in each.limits)
        # Everyone locks them in one order, so there is no deadlock.
        self._names = sorted(names.union(updates.charges, updates.pauses))
        self._keys = [self._scope + name for name in self._names]
        self._resumed: list[Job] = []
        self._allocator = Allocator({}, 0)
        self.allowed: list[ClaimRequest] = []  # what may be claimed, once `decide` has been called

    def reads(self) -> list[Statement]:
        rows, scope = values.rows_of(self._keys), self._scope
        # A job that asks to resume may have been given permits in a reply that was lost.
        asking_again = [_permits_of(job, each) for each in self._resumes for job in each.resume]
        queues = {"queues": [each.queue for each in self._claims]}
        return [
            Statement("lock_limits", rows | {"life_ms": _KEEP * 1000, "most": MAX_STATE_BYTES}),
            Statement("start_permits", permit_columns(scope, self._updates.started)),
            Statement(
                "return_permits", permit_columns(scope, self._updates.returned + asking_again)
            ),
            Statement("remove_expired_permits", {"limits": rows["ids"]}),
            counting(self._keys),
            Statement("promote", queues),
            Statement("count_waiting", queues | {"counts": [each.count for each in self._claims]}),
        ]

    def decide(self, results: list[Rows]) -> list[Statement]:
        """Takes the results of `reads`. Returns the writes, which the claim itself must follow."""
        states, _, _, expired, counts, _, waiting = results
        abandoned = Counter(row for row, was_starting in expired if was_starting)
        uses = {}
        for name, (row, text), (running, starting, _) in zip(
            self._names, states, counts, strict=True
        ):
            if state := parse_state(text):
                uses[name] = Use(state, running, starting, abandoned[row])
        self._allocator = allocator = Allocator(uses, counts[-1][-1] if counts else 0)
        allocator.catch_up(self._updates)

        granted = []
        wanted = [len(each.resume) for each in self._resumes]
        given = allocator.share_out(self._resumes, wanted, math.inf)
        for request, count in zip(self._resumes, given, strict=True):
            self._resumed += request.resume[:count]
            granted += [_permits_of(job, request) for job in request.resume[:count]]
        given = allocator.share_out(self._claims, [count for (count,) in waiting], self._most)
        self.allowed = [
            ClaimRequest(each.queue, count, each.limits)
            for each, count in zip(self._claims, given, strict=True)
        ]
        writes = [
            values.put({self._scope + name: msgspec.json.encode(use.state)}, self._life(use.state))
            for name, use in uses.items()
        ]
        if granted:
            life = {"life_ms": self._life_ms}
            writes.append(Statement("grant_permits", permit_columns(self._scope, granted) | life))
        return writes

    def report(self, reply: ExchangeResult) -> None:
        """Once it has been committed, and the claimed jobs are in the reply."""
        held_back = self._allocator.held_back
        reply.limited = {queue: held_back[queue] for queue in held_back.keys() - reply.empty.keys()}
        reply.resumed = self._resumed
        unreadable = (name for name in self._names if name not in self._allocator.uses)
        reply.errors += (f"{self._scope}{name} {UNREADABLE}" for name in unreadable)
        limits = {each.queue: each.limits for each in (*self._claims, *self._resumes)}
        for job in (*reply.jobs, *reply.resumed):
            job.permits = tuple(limit.name for limit in limits[job.queue])

    def _life(self, state: LimitState) -> float:
        """In seconds. A pause or a debt must not be forgotten before it has run its course."""
        debts = ((2 + each.debt / each.allowance) * span(each) for each in state.windows)
        longest_ms = max([state.paused_until - self._allocator.now, 0, *debts])
        return min(longest_ms, 2**40) / 1000 + _KEEP


def _permits_of(job: Job, request: ClaimRequest) -> Permits:
    return Permits(job.lease, tuple(limit.name for limit in request.limits))
