"""What has been measured of one release.

It is stored as JSON arrays, so a new field goes at the end of its class, with a default.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Annotated
from zlib import crc32

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from durable_operator.api.profile import MAX_STEPS
from durable_operator.pools import outcomes
from durable_operator.pools.counters import Totals
from durable_operator.pools.fleet import Member
from durable_operator.pools.quantities import amount_of
from durable_pools.wire.status import BUCKETS, without_last_zeros

MAX_STARTS = 10
WINDOW_SECONDS = 900  # of time with a working pod. The record has the current window and the last.
_MAX_COUNT = 10**12
_MAX_TIME = 2**32  # in seconds since the epoch
_MAX_START_PART_MS = 86_400_000

Count = Annotated[int, Meta(ge=0, le=_MAX_COUNT)]
Time = Annotated[int, Meta(ge=0, le=_MAX_TIME)]
Histogram = Annotated[tuple[Count, ...], Meta(max_length=len(BUCKETS))]


class _Stored(Struct, frozen=True, array_like=True):
    pass


class StepCounts(_Stored, frozen=True):
    finished: Count = 0
    failed: Count = 0
    waits: Histogram = ()
    durations: Histogram = ()

    def plus(self, other: "StepCounts") -> "StepCounts":
        return StepCounts(
            _clamped(self.finished + other.finished),
            _clamped(self.failed + other.failed),
            _added(self.waits, other.waits),
            _added(self.durations, other.durations),
        )


class Window(_Stored, frozen=True):
    since: Time
    working_ms: Count = 0
    steps: Annotated[dict[str, StepCounts], Meta(max_length=MAX_STEPS)] = {}

    def plus(self, working_ms: int, steps: Iterable[tuple[str, StepCounts]]) -> "Window":
        sums = dict(self.steps)
        for name, counts in steps:
            sums[name] = sums.get(name, StepCounts()).plus(counts)
        busiest = sorted(sums.items(), key=lambda item: (-item[1].finished, item[0]))[:MAX_STEPS]
        return Window(self.since, _clamped(self.working_ms + working_ms), dict(busiest))


class PodStart(_Stored, frozen=True):
    created: Time
    pod: Count  # a checksum of its name, so that a new leader does not count it again
    # Scheduling, image, the worker's own start, import and lifespan.
    parts_ms: tuple[Count | None, Count | None, Count | None, Count | None, Count | None]


class Resource(_Stored, frozen=True):
    """In MiB or in millicores."""

    peak: Count | None = None
    request: Count | None = None
    limit: Count | None = None


class Record(_Stored, frozen=True):
    revision: str
    since: Time
    windows: Annotated[tuple[Window, ...], Meta(min_length=1, max_length=2)]  # the current is last
    starts: Annotated[tuple[PodStart, ...], Meta(max_length=MAX_STARTS)] = ()
    memory: Resource = Resource()
    cpu: Resource = Resource()
    sustained_millicores: Count | None = None
    ran_out_of_memory: bool = False
    has_finished_a_step: bool = False
    has_older_worker: bool = False

    def plus(
        self, members: Sequence[Member], before: Totals, working_seconds: float, now: float
    ) -> "Record":
        """`members` has each worker once. `before` has their counters when they were last added."""
        steps = list(_step_counts(members, before))
        current = self.windows[-1].plus(round(1000 * working_seconds), steps)
        windows = (*self.windows[:-1], current)
        if current.working_ms >= 1000 * WINDOW_SECONDS:
            windows = (current, Window(int(now)))

        heartbeats = [member.latest for member in members if member.latest]
        peaks = [each.peaks for each in heartbeats if each.peaks]
        peak_mib = _highest(self.memory.peak, (math.ceil(x.memory_bytes / 2**20) for x in peaks))
        peak_millicores = _highest(self.cpu.peak, (each.millicores for each in peaks))
        sustained = (each.sustained_millicores for each in peaks)
        given = max((member.pod for member in members), key=lambda x: x.meta.seniority).resources
        return replace(
            self,
            windows=windows,
            starts=_newest_starts(self.starts, members),
            memory=Resource(
                peak_mib, _amount(given.memory_request, 2**-20), _amount(given.memory_limit, 2**-20)
            ),
            cpu=Resource(
                peak_millicores, _amount(given.cpu_request, 1000), _amount(given.cpu_limit, 1000)
            ),
            sustained_millicores=_highest(self.sustained_millicores, sustained),
            ran_out_of_memory=self.ran_out_of_memory
            or any(member.pod.ran_out_of_memory for member in members),
            has_finished_a_step=self.has_finished_a_step or any(x.finished for _, x in steps),
            has_older_worker=self.has_older_worker or len(peaks) < len(heartbeats),
        )


def encode(record: Record) -> str:
    return msgspec.json.encode(record).decode()


def decode(text: str) -> Record | None:
    try:
        return msgspec.json.decode(text, type=Record)
    except msgspec.DecodeError:
        return None


def _step_counts(members: Sequence[Member], before: Totals) -> Iterable[tuple[str, StepCounts]]:
    for name, ended in outcomes.since(before, members).items():
        waits = Counter[int]()
        durations = Counter[int]()
        for member in members:
            if (heartbeat := member.heartbeats.get(name)) and (totals := heartbeat.counters):
                _, past = before.previous(member.pod.name, name, heartbeat)
                waits += _by_bucket(totals.waits) - _by_bucket(past.waits)
                durations += _by_bucket(totals.durations) - _by_bucket(past.durations)
        yield name, StepCounts(ended.ended, ended.failures, _in_order(waits), _in_order(durations))


def _by_bucket(counts: Sequence[int]) -> Counter[int]:
    return Counter({bucket: count for bucket, count in enumerate(counts) if count})


def _in_order(counts: Counter[int]) -> tuple[int, ...]:
    return tuple(counts[bucket] for bucket in range(max(counts, default=-1) + 1))


def _added(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...]:
    return without_last_zeros([_clamped(a + b) for a, b in zip_longest(first, second, fillvalue=0)])


def _newest_starts(known: Sequence[PodStart], members: Sequence[Member]) -> tuple[PodStart, ...]:
    starts = {(each.created, each.pod): each for each in known}
    for member in members:
        pod = member.pod
        # After a restart, the time until the container ran would include its earlier lives.
        if member.latest is None or pod.has_restarted:
            continue
        key = (int(pod.meta.created), crc32(pod.name.encode()))
        scheduling = _ms_between(pod.meta.created, pod.scheduled_at)
        image = _ms_between(pod.scheduled_at, pod.running_since)
        worker, imported, lifespan = (
            None if ms is None else min(ms, _MAX_START_PART_MS)
            for ms in member.latest.start or (None, None, None)
        )
        starts.setdefault(key, PodStart(*key, (scheduling, image, worker, imported, lifespan)))
    return tuple(starts[key] for key in sorted(starts)[-MAX_STARTS:])


def _ms_between(earlier: float | None, later: float | None) -> int | None:
    return None if earlier is None or later is None else _clamped(1000 * (later - earlier))


def _highest(known: int | None, values: Iterable[int | None]) -> int | None:
    return max((_clamped(each) for each in (known, *values) if each is not None), default=None)


def _amount(quantity: str, scale: float) -> int | None:
    amount = amount_of(quantity)
    return None if amount is None else _clamped(amount * scale)


def _clamped(value: float) -> int:
    return round(min(max(value, 0), _MAX_COUNT))
