"""Claims as the jobs table holds them: a lease token in worker_id, and a time in acquired_at."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from durable_pools.queues.jobs import MAX_NOTE_BYTES, Job
from durable_pools.queues.postgres.connection import Statement
from durable_pools.queues.postgres.envelopes import (
    counts_in,
    note_in,
    tail_of,
    with_counts,
    with_note,
)


class Claim(NamedTuple):
    """A claim by any worker, as the query `find_claims` returns it."""

    queue: str
    id: str
    token: str | None
    acquired_at: int | None
    size: int
    end: str  # of the envelope

    @property
    def stalls(self) -> int:
        return counts_in(tail_of(self.end))[1]

    def tail(self, more_attempts: int, more_stalls: int, remark: bytes = b"") -> str:
        """The envelope's tail, with its counters raised and the remark added to its note."""
        tail = tail_of(self.end)
        note = note_in(tail)
        if len(note + remark) <= MAX_NOTE_BYTES:
            note += remark
        return with_note(with_counts(tail, self.stalls + more_stalls, more_attempts), note)


def take_back(
    claims: Sequence[Claim], tails: Sequence[str], leases: Sequence[str | None]
) -> Statement:
    queues, ids, holders, times, *_ = map(list, zip(*claims, strict=True))
    found = {"queues": queues, "ids": ids, "holders": holders, "times": times}
    return Statement("take_back", found | {"tails": list(tails), "leases": list(leases)})


def columns_of(jobs: Sequence[Job]) -> dict[str, Any]:
    """The values by which a query finds these claims of ours."""
    return {
        "ids": [job.id.decode() for job in jobs],
        "queues": [job.queue for job in jobs],
        "leases": [job.lease.decode() for job in jobs],
    }


def released_tail(job: Job) -> str:
    """Handing a job back counts as an attempt, as it does for the adapter."""
    return with_note(with_counts(job.receipt.decode(), job.stalls, more_attempts=1), job.note)


def renewal(jobs: Sequence[Job]) -> Statement:
    """A job's receipt has its envelope's counters as they were at the claim."""
    receipts = [(job.receipt.decode(), job.stalls) for job in jobs]
    counted = [with_counts(tail, stalls) for tail, stalls in receipts]
    tails = {
        "receipts": [tail for tail, _ in receipts],
        "counted": counted,
        "tails": [with_note(each, job.note) for each, job in zip(counted, jobs, strict=True)],
        "swept": [with_counts(tail, stalls + 1) for tail, stalls in receipts],
        "released": [with_counts(tail, stalls, more_attempts=1) for tail, stalls in receipts],
    }
    return Statement("renew", columns_of(jobs) | tails)
