"""Claims as the jobs table holds them: a token in worker_id, and the time in acquired_at."""

import os
from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

from durable_pools.queues.jobs import Job
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.postgres.connection import Statement
from durable_pools.queues.postgres.envelopes import counts_in, tail_of, with_counts
from durable_pools.queues.readings import Holder
from durable_pools.wire.messages import now_ms

# For which a Node worker's claim is left alone, unless the user says. The adapter's default is
# shorter, but the engine's early releases never renew.
USUAL_PEER_MS = 1_800_000


class Tokens:
    """A token is the holder, a call's number, the job's number in it, and the lease's length."""

    def __init__(self, options: LeaseOptions) -> None:
        # A restarted container keeps its instance id, and must not be taken for its former self.
        self.holder = f"{Holder(options.instance, now_ms()).lease_prefix}{os.urandom(4).hex()}:"
        self.ending = f"/{round(options.lease * 1000)}"
        self._calls = count()

    def next_start(self) -> str:
        return f"{self.holder}{next(self._calls)}."

    def next(self) -> str:
        return f"{self.next_start()}0{self.ending}"


class Claim(NamedTuple):
    """Anyone's, as claims.sql finds it."""

    queue: str
    id: str
    token: str | None
    acquired_at: int | None
    size: int
    end: str  # of the envelope

    @property
    def stalls(self) -> int:
        return counts_in(tail_of(self.end))[1]

    def tail(self, more_attempts: int, more_stalls: int) -> str:
        return with_counts(tail_of(self.end), self.stalls + more_stalls, more_attempts)


def take_back(
    claims: Sequence[Claim], tails: Sequence[str], leases: Sequence[str | None]
) -> Statement:
    queues, ids, holders, times, *_ = map(list, zip(*claims, strict=True))
    found = {"queues": queues, "ids": ids, "holders": holders, "times": times}
    return Statement("take_back", found | {"tails": list(tails), "leases": list(leases)})


def columns_of(jobs: Sequence[Job]) -> dict[str, Any]:
    """How a statement finds these claims of ours."""
    return {
        "ids": [job.id.decode() for job in jobs],
        "queues": [job.queue for job in jobs],
        "leases": [job.lease.decode() for job in jobs],
    }


def released_tail(job: Job) -> str:
    """As for the adapter, handing a job back counts as an attempt."""
    return with_counts(job.receipt.decode(), job.stalls, more_attempts=1)


def renewal(jobs: Sequence[Job]) -> Statement:
    """A job's receipt is its envelope's tail as it was at the claim."""
    receipts = [(job.receipt.decode(), job.stalls) for job in jobs]
    tails = {
        "receipts": [tail for tail, _ in receipts],
        "tails": [with_counts(tail, stalls) for tail, stalls in receipts],
        "swept": [with_counts(tail, stalls + 1) for tail, stalls in receipts],
        "released": list(map(released_tail, jobs)),
    }
    return Statement("renew", columns_of(jobs) | tails)
