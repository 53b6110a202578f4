"""The records that the job table changes and the scheduler reads."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from itertools import islice

from msgspec import Struct

from durable_pools.queues.jobs import Job
from durable_pools.runner.messages import Command
from durable_pools.wire.batches import Batching
from durable_pools.wire.limits import Limit
from durable_pools.wire.messages import Head, read_head
from durable_pools.wire.payloads import Limits
from durable_pools.wire.status import (
    BUCKETS,
    MAX_AGES,
    MAX_ERROR_TYPE_LENGTH,
    MAX_ERROR_TYPES,
    Counters,
)


@dataclass(slots=True)
class Histogram:
    counts: list[int] = field(default_factory=lambda: [0] * len(BUCKETS))
    total: float = 0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKETS, seconds)] += 1
        self.total += seconds


@dataclass(eq=False)
class ServedName:
    """One step or workflow name. Names that share a queue, as a:b and a-b do, share a record."""

    name: str
    tokens: tuple[str, ...]
    is_workflow: bool = False
    timeouts: dict[str, float] = field(default_factory=dict)
    limits: tuple[Limit, ...] = ()  # those in force, which Directives may change
    batching: Batching | None = None
    in_flight: dict["Entry", None] = field(default_factory=dict)  # oldest first
    batches: dict[int, int] = field(default_factory=dict)  # how many steps each running one has
    waits: Histogram = field(default_factory=Histogram)
    durations: Histogram = field(default_factory=Histogram)
    failed: int = 0
    cancelled: int = 0
    errors: dict[str, int] = field(default_factory=dict)  # by type, the latest last
    repeats: int = 0
    repeats_failed: int = 0

    @property
    def slots(self) -> int:
        """How many its steps take. A batch takes one, even while it is being gathered."""
        if self.batching is None:
            return len(self.in_flight)
        gathering = len(self.in_flight) - sum(self.batches.values())
        return len(self.batches) + math.ceil(gathering / self.batching.max_size)

    def room(self, slots: float) -> float:
        """How many more jobs it could take, if it had this many slots in all."""
        if self.batching is None:
            return slots - len(self.in_flight)
        gathering = len(self.in_flight) - sum(self.batches.values())
        return (slots - len(self.batches)) * self.batching.max_size - gathering

    def leave_batch(self, entry: "Entry") -> None:
        assert entry.batch is not None
        self.batches[entry.batch] -= 1
        if not self.batches[entry.batch]:
            del self.batches[entry.batch]

    def count_failure(self, error_type: str, is_cancelled: bool) -> None:
        self.failed += 1
        self.cancelled += is_cancelled
        if error_type and not is_cancelled:
            error_type = error_type[:MAX_ERROR_TYPE_LENGTH]
            self.errors[error_type] = self.errors.pop(error_type, 0) + 1
            if len(self.errors) > MAX_ERROR_TYPES:
                del self.errors[next(iter(self.errors))]

    def counters(self, now: float, with_ages: bool = False) -> Counters:
        oldest = islice(self.in_flight, MAX_AGES if with_ages else 0)
        ages = sum(now - entry.claimed_at for entry in self.in_flight)
        return Counters(
            in_flight=len(self.in_flight),
            finished=sum(self.durations.counts),
            failed=self.failed,
            run_ms=round(self.durations.total * 1000),
            busy_ms=round((self.durations.total + ages) * 1000),
            waits=tuple(self.waits.counts),
            cancelled=self.cancelled,
            errors=tuple(self.errors.items()),
            repeats=self.repeats,
            repeats_failed=self.repeats_failed,
            ages_ms=tuple(round((now - entry.claimed_at) * 1000) for entry in oldest),
        )


class Isolation(IntEnum):
    """What a job must have to itself, so that a crash can be blamed on it and on no other."""

    NONE = 0
    RUNNER = 1  # it was in a runner that crashed
    POD = 2  # it was in a worker that died, perhaps of its memory, with everything in the pod


class Entry(Struct, eq=False):
    """A job's row in the job table, from its claim until its step ends."""

    ticket: int  # its number in messages to and from a runner
    job: Job
    name: ServedName
    limits: Limits
    claimed_at: float
    deadline: float  # while it waits, for finding a runner; while it runs, its timeout
    crowd: int = 1  # how many slots its name took once it was claimed
    runner: "RunnerState | None" = None  # None while it waits
    isolation: Isolation = Isolation.NONE
    batch: int | None = None  # that it last started in: the ticket of the batch's first step
    resume_at: float = 0  # while it is deferred
    first_deferred_at: float | None = None
    cancelled: bool = False
    beat_at: float = 0
    progress: bytes | None = None
    progress_sent: bytes | None = None
    _head: Head | None = None

    @property
    def head(self) -> Head | None:
        """Read only when needed: a quick step comes and goes without the supervisor parsing it."""
        self._head = self._head or read_head(self.job.data, self.limits)
        return self._head


class Phase(Enum):
    STARTING = auto()
    SERVING = auto()
    RETIRED = auto()  # it is given nothing new, and ends after its last job


@dataclass(eq=False)
class RunnerState:
    """One runner, and what it has been given."""

    send: Callable[[Command], None]
    phase: Phase = Phase.STARTING
    jobs: dict[int, Entry] = field(default_factory=dict)  # by ticket, oldest first
    overdue: dict[int, Entry] = field(default_factory=dict)  # timed out, and still running
    steps_left: float = math.inf  # before it is replaced
    isolation: Isolation = Isolation.NONE  # that of its one job
    isolated_at: float = 0
    kill_at: float = math.inf  # set once a retired runner has been asked to end
