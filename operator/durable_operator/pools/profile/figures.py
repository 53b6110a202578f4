"""A record's figures, and the requests that they suggest."""

import math
from collections.abc import Sequence
from statistics import fmean

from durable_operator.api.profile import (
    CpuProfile,
    MemoryProfile,
    Profile,
    StartProfile,
    StepProfile,
)
from durable_operator.model.problems import timestamp
from durable_operator.pools.counters import p95
from durable_operator.pools.profile.record import PodStart, Record, StepCounts, encode
from durable_pools.wire.status import SUSTAINED_SECONDS

_HEADROOM_PERCENT = 20
_MEMORY_STEP_MIB = 16
_CPU_STEP_MILLICORES = 50


def figures(record: Record, now: float) -> Profile:
    period, *later = record.windows
    for window in later:
        period = period.plus(window.working_ms, window.steps.items())
    seconds = max(round(period.working_ms / 1000), 1)
    memory_mib, millicores, suggestion = _suggested(record)
    return Profile(
        revision=record.revision,
        since=timestamp(record.since),
        as_of=timestamp(now),
        steps_since=timestamp(period.since),
        working_seconds=seconds,
        steps=[_step(name, counts, seconds) for name, counts in period.steps.items()],
        start=_start(record.starts) if record.starts else None,
        memory=MemoryProfile(
            peak_mib=record.memory.peak,
            request_mib=record.memory.request,
            limit_mib=record.memory.limit,
            suggested_mib=memory_mib,
            ran_out=record.ran_out_of_memory or None,
        ),
        cpu=CpuProfile(
            peak_millicores=record.cpu.peak,
            sustained_millicores=record.sustained_millicores,
            request_millicores=record.cpu.request,
            limit_millicores=record.cpu.limit,
            suggested_millicores=millicores,
        ),
        suggestion=suggestion,
        older_worker=record.has_older_worker or None,
        record=encode(record),
    )


def _step(name: str, counts: StepCounts, seconds: int) -> StepProfile:
    wait = p95(counts.waits)
    duration = p95(counts.durations)
    return StepProfile(
        name=name,
        finished=counts.finished,
        failed=counts.failed,
        per_second=round(counts.finished / seconds, 4),
        wait_p95_seconds=None if wait is None else round(wait, 3),
        duration_p95_seconds=None if duration is None else round(duration, 3),
    )


def _start(starts: Sequence[PodStart]) -> StartProfile:
    by_part = zip(*(each.parts_ms for each in starts), strict=True)
    known = ([ms for ms in part if ms is not None] for part in by_part)
    scheduling, image, worker, imported, lifespan = (
        round(fmean(part) / 1000, 3) if part else None for part in known
    )
    return StartProfile(
        pods=len(starts),
        scheduling_seconds=scheduling,
        image_seconds=image,
        worker_seconds=worker,
        import_seconds=imported,
        lifespan_seconds=lifespan,
    )


def _suggested(record: Record) -> tuple[int | None, int | None, str]:
    """MiB, millicores, and why. CPU follows a sustained peak, since a short lack only slows."""
    if record.ran_out_of_memory:
        why = "No memory request is suggested: a pod ran out of memory, so its need is not known."
        cpu = record.sustained_millicores if record.has_finished_a_step else None
        return None, _with_headroom(cpu, _CPU_STEP_MILLICORES), why
    if record.memory.peak is None:
        return None, None, "No requests are suggested: no worker has reported its peaks."
    if not record.has_finished_a_step:
        return None, None, "No requests are suggested until a step has finished."
    return (
        _with_headroom(record.memory.peak, _MEMORY_STEP_MIB),
        _with_headroom(record.sustained_millicores, _CPU_STEP_MILLICORES),
        f"Suggested: the peak of memory, and the CPU of the busiest {SUSTAINED_SECONDS}s, each "
        f"plus {_HEADROOM_PERCENT}% and rounded up.",
    )


def _with_headroom(used: int | None, step: int) -> int | None:
    if used is None:
        return None
    return step * max(math.ceil(used * (100 + _HEADROOM_PERCENT) / (100 * step)), 1)
