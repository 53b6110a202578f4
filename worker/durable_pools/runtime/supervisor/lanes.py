"""The supervisor's record of each name that it serves, and of each job in flight."""

import asyncio
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cached_property

from durable_pools.queues.jobs import Job
from durable_pools.wire.messages import Head, read_head
from durable_pools.wire.payloads import Limits
from durable_pools.wire.status import BUCKETS, Counters


@dataclass(slots=True)
class Histogram:
    counts: list[int] = field(default_factory=lambda: [0] * len(BUCKETS))
    total: float = 0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKETS, seconds)] += 1
        self.total += seconds


@dataclass(eq=False)
class Lane:
    """One step or workflow name. Names that share a queue, as a:b and a-b do, share a lane."""

    name: str
    tokens: tuple[str, ...]
    is_workflow: bool
    timeouts: dict[str, float] = field(default_factory=dict)
    running: dict["Claim", None] = field(default_factory=dict)  # oldest first
    waits: Histogram = field(default_factory=Histogram)
    durations: Histogram = field(default_factory=Histogram)
    failed: int = 0

    def counters(self, now: float) -> Counters:
        ages = sum(now - claim.claimed_at for claim in self.running)
        return Counters(
            in_flight=len(self.running),
            finished=sum(self.durations.counts),
            failed=self.failed,
            run_ms=round(self.durations.total * 1000),
            busy_ms=round((self.durations.total + ages) * 1000),
            waits=tuple(self.waits.counts),
        )


@dataclass(eq=False)
class Claim:
    """A job from when it is claimed until its step ends."""

    job: Job
    lane: Lane
    limits: Limits
    claimed_at: float
    crowd: int = 0  # how many of its lane were in flight when it started
    timer: asyncio.TimerHandle | None = None
    cancelled: bool = False
    beat_at: float = 0
    progress: bytes | None = None
    progress_sent: bytes | None = None

    @cached_property
    def head(self) -> Head | None:
        """Read only when needed: a quick step comes and goes without the supervisor parsing it."""
        return read_head(self.job.data, self.limits)
