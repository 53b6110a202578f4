"""The records that the job table changes and the scheduler reads."""

import math
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from itertools import islice

from msgspec import Struct

from durable_pools.queues.jobs import Job
from durable_pools.runner.messages import Command
from durable_pools.wire.batches import Batching
from durable_pools.wire.failures import MAX_LOG_LINES
from durable_pools.wire.limits import Limit
from durable_pools.wire.messages import Head, read_head
from durable_pools.wire.notes import NO_NOTE, Note
from durable_pools.wire.payloads import PayloadBounds
from durable_pools.wire.status import (
    BUCKETS,
    MAX_AGES,
    MAX_DROPPED_FIELDS,
    MAX_ERROR_TYPE_LENGTH,
    MAX_ERROR_TYPES,
    Counters,
    without_last_zeros,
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
    groups: tuple[str, ...]
    is_workflow: bool = False
    timeouts: dict[str, float] = field(default_factory=dict)
    limits: tuple[Limit, ...] = ()  # the code's, with any changes from the Directives
    batching: Batching | None = None
    input_fields: list[str] | None = None  # that its step reads, if that is known
    in_flight: dict["Entry", None] = field(default_factory=dict)  # oldest first
    batches: dict[int, int] = field(default_factory=dict)  # each running one's size, by its id
    # How many jobs wait to start in a batch, by their `Entry.batch_kind`.
    gathering: Counter[tuple[int, int]] = field(default_factory=Counter)
    waits: Histogram = field(default_factory=Histogram)
    durations: Histogram = field(default_factory=Histogram)
    failed: int = 0
    cancelled: int = 0
    errors: dict[str, int] = field(default_factory=dict)  # by type, the latest last
    repeats: int = 0  # in a guarded rollout: the steps that had been claimed before
    repeats_failed: int = 0
    retries_failed: int = 0  # on probation: the failed steps that the engine had sent before
    failures_in_a_row: int = 0
    dropped_fields: dict[str, int] = field(default_factory=dict)  # by path, the latest last

    @property
    def slots(self) -> int:
        """How many slots its steps take. A batch takes one, even while it is being gathered."""
        if self.batching is None:
            return len(self.in_flight)
        gathering = self.gathering.items()
        return len(self.batches) + sum(math.ceil(count / size) for (size, _), count in gathering)

    def room(self, slots: float, kind: tuple[int, int] | None = None) -> float:
        """How many more jobs it could take, if it had this many slots in all.

        `kind` is their `Entry.batch_kind`, if they are not new.
        """
        if self.batching is None:
            return slots - len(self.in_flight)
        size, _ = kind = kind or (self.batching.max_size, 0)
        return (slots - self.slots) * size + -self.gathering[kind] % size

    def leave_batch(self, batch: int) -> None:
        self.batches[batch] -= 1
        if not self.batches[batch]:
            del self.batches[batch]

    def count_failure(self, error_type: str, is_cancelled: bool) -> None:
        self.failed += 1
        self.cancelled += is_cancelled
        self.failures_in_a_row += not is_cancelled
        if error_type and not is_cancelled:
            _count_latest(self.errors, error_type[:MAX_ERROR_TYPE_LENGTH], MAX_ERROR_TYPES)

    def count_dropped_fields(self, paths: Iterable[str]) -> None:
        for path in islice(paths, MAX_DROPPED_FIELDS):
            _count_latest(self.dropped_fields, path, MAX_DROPPED_FIELDS)

    def counters(self, now: float, with_ages: bool = False) -> Counters:
        """The time that a batch takes to gather is left out, since the traffic decides that."""
        ages = [now - each.started_at for each in self.in_flight if each.state is State.RUNNING]
        oldest = sorted(ages, reverse=True)[:MAX_AGES] if with_ages else ()
        return Counters(
            in_flight=len(self.in_flight),
            finished=sum(self.durations.counts),
            failed=self.failed,
            run_ms=round(self.durations.total * 1000),
            busy_ms=round((self.durations.total + sum(ages)) * 1000),
            waits=tuple(self.waits.counts),
            cancelled=self.cancelled,
            errors=tuple(self.errors.items()),
            repeats=self.repeats,
            repeats_failed=self.repeats_failed,
            ages_ms=tuple(round(age * 1000) for age in oldest),
            retries_failed=self.retries_failed,
            dropped_fields=tuple(self.dropped_fields.items()),
            durations=without_last_zeros(self.durations.counts),
        )


def _count_latest(counts: dict[str, int], key: str, most: int) -> None:
    """Adds one, and keeps only the keys that were counted last."""
    counts[key] = counts.pop(key, 0) + 1
    if len(counts) > most:
        del counts[next(iter(counts))]


class Isolation(IntEnum):
    """What a group of suspects must have to itself, so that a crash says something about them."""

    NONE = 0
    RUNNER = 1  # it was in one of this pod's runners when that crashed
    POD = 2  # it may take down a whole pod, as it can by its memory


class State(IntEnum):
    """Where a job is in this worker. Only `JobStates.move` changes it."""

    CLAIMED = auto()  # the worker has not yet decided whether to keep it
    WAITING = auto()  # it has a slot, and waits for a runner or for its batch to fill
    RUNNING = auto()
    DEFERRED = auto()  # it has no slot, and waits to start again
    ENDED = auto()


class Entry(Struct, eq=False, kw_only=True):
    """A job's row in the job table, from its claim until its step ends."""

    order: int  # lower for a job that was claimed earlier
    ticket: int = -1  # the number of its latest start, in messages to and from a runner
    job: Job
    name: ServedName
    bounds: PayloadBounds
    state: State = State.CLAIMED
    claimed_at: float
    slot_taken_at: float = 0  # the last time
    started_at: float = 0  # when it was last given to a runner
    deadline: float = math.inf  # while it runs, its timeout; otherwise, when it is handed back
    slots_in_use: int = 1  # by its name, once it had taken its own
    runner: "RunnerState | None" = None  # only while it is RUNNING
    isolation: Isolation = Isolation.NONE
    batch: int | None = None  # the id of the batch that it last started in: its first ticket
    among: int = 1  # the size of that batch
    resume_at: float = 0  # when it may start again, if it is DEFERRED
    asks_early: bool = True  # for its permits, to be first in line when a pause ends
    gathers_as: tuple[int, int] | None = None  # its `batch_kind`, while it is WAITING
    note: Note = NO_NOTE  # as the job's, with any changes that need not be stored yet
    suspected_at: float = 0  # since when it has waited for a pod of its own
    is_for_another_pod: bool = False  # it is DEFERRED only until it is handed back
    cancelled: bool = False
    beat_at: float = 0  # when its next beat is due
    progress: bytes | None = None
    progress_sent: bytes | None = None
    lines: deque[str] | None = None  # the last of its log
    stack: str = ""  # where its code last failed
    _head: Head | None = None

    @property
    def head(self) -> Head | None:
        """Parsed only when needed, so that a quick step costs the supervisor no parsing."""
        self._head = self._head or read_head(self.job.data, self.bounds)
        return self._head

    def add_line(self, line: str) -> None:
        if self.lines is None:
            self.lines = deque(maxlen=MAX_LOG_LINES)
        self.lines.append(line)

    @property
    def batch_kind(self) -> tuple[int, int]:
        """The largest batch that it may be in, and its group's size. A batch has one kind."""
        size = self.name.batching.max_size if self.name.batching else 1
        return min(size, self.note.part or size, self.note.group or size), self.note.group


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
    overdue: dict[int, float] = field(default_factory=dict)  # when some of those timed out
    steps_left: float = math.inf  # before it is replaced
    isolation: Isolation = Isolation.NONE  # that of its jobs
    isolated_at: float = 0
    has_run_a_step: bool = False
    was_killed: bool = False  # to stop a step, so that its end is no crash
    last_stack: str = ""  # once it has died of a signal
    kill_at: float = math.inf  # set once a retired runner has been asked to end
