"""WorkerStatus: the engine's standard fields, and our counters for the queue it is filed under."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec

from durable_pools.wire.batches import MAX_BATCH_SIZE
from durable_pools.wire.input_fields import MAX_FIELDS_CHARS, size_of
from durable_pools.wire.limits import MAX_LIMITS, Limit
from durable_pools.wire.messages import Json

# Upper bounds in seconds. Workers and operators of different releases read each other's counts
# by position, so this list cannot change.
BUCKETS = (
    *(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 3, 5, 7.5, 10, 15, 20, 30, 45, 60),
    *(120, 300, 600, 1200, 3600, math.inf),
)
SUSTAINED_SECONDS = 10  # the span of `Peaks.sustained_millicores`
MAX_POISONS = 5
MAX_AGES = 8
MAX_ERROR_TYPES = 4
MAX_ERROR_TYPE_LENGTH = 120
MAX_DROPPED_FIELDS = 8
MAX_HEARTBEAT_BYTES = 2**16  # a larger one is not read
SEALED_ERROR_TYPE = "SealedTask"  # among a queue's `errors`. `kubectl durable doctor` looks for it.
_MAX_COUNT = 2**53
_MAX_TEXT = 500
_MAX_FEATURES = 32
_MAX_NAMES_BYTES = 2**13


class Feature(StrEnum):
    """What a worker says that it can do, so that the operator can tell an image that is too old."""

    LIMITS = "limits"  # it obeys the limits in its Directives
    SHARE = "share"  # as a rollout's candidate, it takes only what its Directives allow
    WAITING_BEATS = "waitingBeats"  # it sends the beats of the jobs that wait in its queues


@dataclass(frozen=True, slots=True)
class Counters:
    """One worker's totals for one queue since it started."""

    in_flight: int = 0
    finished: int = 0
    failed: int = 0
    run_ms: int = 0  # the durations of the finished steps
    busy_ms: int = 0  # the same, plus the ages of those in flight
    waits: tuple[int, ...] = ()  # started steps by their wait, a count for each of BUCKETS
    cancelled: int = 0  # of the failed: those whose runs were cancelled
    errors: tuple[tuple[str, int], ...] = ()  # the other failed, by the latest types of error
    # Only during a guarded rollout:
    repeats: int = 0  # of the finished: those that had been claimed before
    repeats_failed: int = 0
    ages_ms: tuple[int, ...] = ()  # of the oldest in flight
    retries_failed: int = 0  # of the failed, on probation: those that the engine had sent before
    dropped_fields: tuple[tuple[str, int], ...] = ()  # the claims whose input had each of these
    # Finished steps by their duration, like `waits`. An older worker gives none.
    durations: tuple[int, ...] = ()

    def to_wire(self) -> Json:
        rare = {
            "cancelled": self.cancelled,
            "errors": self.errors,
            "repeats": self.repeats,
            "repeatsFailed": self.repeats_failed,
            "agesMs": self.ages_ms,
            "retriesFailed": self.retries_failed,
            "droppedFields": self.dropped_fields,
            "durations": self.durations,
        }
        return {
            "inFlight": self.in_flight,
            "finished": self.finished,
            "failed": self.failed,
            "runMs": self.run_ms,
            "busyMs": self.busy_ms,
            "waits": self.waits,
            **{key: value for key, value in rare.items() if value},
        }

    @classmethod
    def from_wire(cls, wire: Json) -> "Counters":
        totals = (
            _count(wire[key]) for key in ("inFlight", "finished", "failed", "runMs", "busyMs")
        )
        in_flight, finished, failed, run_ms, busy_ms = totals
        waits = tuple(map(_count, wire["waits"][: len(BUCKETS)]))
        errors = wire.get("errors", ())[:MAX_ERROR_TYPES]
        dropped = wire.get("droppedFields", ())[:MAX_DROPPED_FIELDS]
        return cls(
            *(in_flight, finished, failed, run_ms, busy_ms, waits),
            cancelled=_count(wire.get("cancelled", 0)),
            errors=tuple((str(kind)[:MAX_ERROR_TYPE_LENGTH], _count(n)) for kind, n in errors),
            repeats=_count(wire.get("repeats", 0)),
            repeats_failed=_count(wire.get("repeatsFailed", 0)),
            ages_ms=tuple(map(_count, wire.get("agesMs", ())[:MAX_AGES])),
            retries_failed=_count(wire.get("retriesFailed", 0)),
            dropped_fields=tuple((str(path)[:_MAX_TEXT], _count(n)) for path, n in dropped),
            durations=tuple(map(_count, wire.get("durations", ())[: len(BUCKETS)])),
        )


class StartTimes(NamedTuple):
    """The parts of the time from the start of a worker's process to its first heartbeat."""

    worker_ms: int | None  # all but the other two. None where a process's age cannot be read.
    import_ms: int
    lifespan_ms: int


class Peaks(NamedTuple):
    """The most that a worker has used. CPU is of the time after its app's start."""

    memory_bytes: int
    millicores: int | None  # in one second. None in its first.
    sustained_millicores: int | None


class Poison(NamedTuple):
    """A job that was failed because it kept killing whatever ran it."""

    at_ms: int
    step: str
    run_id: str
    reason: str


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """What a reader can use of any worker's heartbeat. Only our own workers have counters."""

    at_ms: int = 0
    concurrency: int | None = None  # its slots for each name
    max_concurrency: int | None = None  # only when that is adaptive
    in_flight: int = 0
    brake: str | None = None  # why its concurrency last fell, or is being held down
    rss_bytes: int | None = None
    draining: bool = False
    started_ms: int = 0
    counters: Counters | None = None
    crashes_in_a_row: int = 0  # of its runners, with no step ending well in between
    last_crash: str = ""
    poisons: tuple[Poison, ...] = ()
    features: frozenset[str] = frozenset()
    limits: tuple[Limit, ...] = ()  # on this queue, with the values that the worker obeys
    deferred: int = 0  # this queue's jobs that it holds, with no slot, after a RetryAfter
    image_steps: tuple[str, ...] = ()  # all that its app has; only its first queue's says
    batch_size: int = 1  # the most of this queue's steps that share a slot
    is_isolating: bool = False  # it takes no other work, because it runs or will run suspects
    suspect_groups: int = 0  # that it has lately passed over, each of which needs an empty pod
    input_fields: tuple[str, ...] | None = None  # that this queue's step reads, if it can tell
    recorded_ms: int = 0  # when it last made a record of a failure
    start: StartTimes | None = None
    peaks: Peaks | None = None


def read_heartbeat(data: bytes) -> Heartbeat:
    """A worker is alive whenever its key exists, so an odd value is just one that says nothing."""
    try:
        return _read(_decoded(data))
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return Heartbeat()


def _decoded(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:  # such as a NaN, which another worker may write and the slower parser reads
        return json.loads(data)


def _read(value: Any) -> Heartbeat:
    if not isinstance(value, dict):
        value = {"ts": value}
    at = _count(value.get("ts", 0))
    at_ms = at * 1000 if at < 1e12 else at
    status = value.get("status")
    if not isinstance(status, dict):
        return Heartbeat(at_ms, draining=status in ("draining", "quiescing", "stopped"))
    concurrency = status["concurrency"]
    reason = status.get("heldBy") or status.get("lastAdjust", {}).get("reason")
    return Heartbeat(
        at_ms,
        concurrency=_count(concurrency["limit"]),
        max_concurrency=_count(concurrency["max"]) if "max" in concurrency else None,
        in_flight=_count(status.get("inFlight", 0)),
        brake=None if reason in (None, "grow") else str(reason),
        rss_bytes=_count(status["rssBytes"]) if "rssBytes" in status else None,
        draining=status.get("draining") is True,
        started_ms=_count(status.get("startedAt", 0)),
        counters=Counters.from_wire(status["queue"]) if "queue" in status else None,
        crashes_in_a_row=_count(status.get("crashesInARow", 0)),
        last_crash=str(status.get("lastCrash", ""))[:_MAX_TEXT],
        poisons=tuple(
            Poison(_count(at), *(str(text)[:_MAX_TEXT] for text in (step, run_id, reason)))
            for at, step, run_id, reason in status.get("poisons", ())[:MAX_POISONS]
        ),
        features=frozenset(
            str(each)[:_MAX_TEXT] for each in status.get("features", ())[:_MAX_FEATURES]
        ),
        limits=tuple(
            Limit(each["name"], concurrency=each.get("concurrency"), rate=each.get("rate"))
            for each in status.get("limits", ())[: 2 * MAX_LIMITS]
        ),
        image_steps=first_names(status.get("imageSteps", ())),
        deferred=_count(status.get("deferred", 0)),
        batch_size=min(max(int(status.get("batchSize", 1)), 1), MAX_BATCH_SIZE),
        recorded_ms=_count(status.get("recordedAt", 0)),
        is_isolating=status.get("isolating") is True,
        suspect_groups=_count(status.get("suspectGroups", 0)),
        input_fields=_input_fields(status.get("inputFields")),
        start=_start_times(*status["startMs"][:3]) if "startMs" in status else None,
        peaks=_peaks(*status["peaks"][:3]) if "peaks" in status else None,
    )


def _start_times(worker_ms: Any, import_ms: Any, lifespan_ms: Any) -> StartTimes:
    return StartTimes(_count_if_known(worker_ms), _count(import_ms), _count(lifespan_ms))


def _peaks(memory_bytes: Any, millicores: Any, sustained: Any) -> Peaks:
    return Peaks(_count(memory_bytes), _count_if_known(millicores), _count_if_known(sustained))


def without_last_zeros(counts: Sequence[int]) -> tuple[int, ...]:
    """A histogram over BUCKETS, with less to write and to read."""
    length = len(counts)
    while length and not counts[length - 1]:
        length -= 1
    return tuple(counts[:length])


def first_names(names: Iterable[object]) -> tuple[str, ...]:
    """As many as a heartbeat and a pool's status have room for."""
    texts = [each for each in names if isinstance(each, str) and each.isprintable()]
    sizes = accumulate(len(text.encode()) + len('"",') for text in texts)
    return tuple(text for text, size in zip(texts, sizes, strict=True) if size <= _MAX_NAMES_BYTES)


def _input_fields(paths: Any) -> tuple[str, ...] | None:
    """A list that is too long is not cut, since the rest of its fields would look dropped."""
    if type(paths) is not list:
        return None
    texts = tuple(map(str, paths))
    return texts if size_of(texts) <= MAX_FIELDS_CHARS else None


def _count_if_known(value: Any) -> int | None:
    return None if value is None else _count(value)


def _count(value: Any) -> int:
    if type(value) is int and 0 <= value <= _MAX_COUNT:  # far quicker than the line below
        return value
    return min(max(int(value), 0), _MAX_COUNT)
