"""Finds the number of pods beyond which something that the steps call gives no more throughput.

Steps that slow down as the pool grows are only grounds for suspicion, since they may have become
slower anyway. So the pool runs a trial with fewer pods. If throughput falls, the pods come back. If
it stays, the pool goes on shrinking until throughput does fall, and is capped at the last good
size. From time to time it tries more pods, in case the service has been given more capacity.
"""

import math
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from durable_operator.scaling.signals import QueueSignals

_GROWN_FACTOR = 1.2  # a pool that has grown by less than this counts as the same size
_SHRINK_FACTOR = 0.7  # each trial has this many times the pods of the one before
_KEPT_THROUGHPUT_FRACTION = 0.9  # of the best, which a trial with fewer pods must keep
_SLOWER_FACTOR = 1.5

# A pool that reached its size in one jump has no smaller size to compare with. It runs a trial once
# its steps have been overdue at that size for this long.
_UNTRIED_SIZE_SECONDS = 60
_TRY_MORE_AFTER_SECONDS = 120
_COUNTER_DELAY_SECONDS = 2  # how old a worker's counters can be when they are read


@dataclass(frozen=True, slots=True, kw_only=True)
class Point:
    """The throughput that was measured with one number of pods."""

    pods: int
    busy: float  # the steps that ran at once, on average
    throughput: float  # steps a second

    @property
    def service(self) -> float:
        return self.busy / self.throughput


@dataclass(frozen=True, slots=True, kw_only=True)
class _Measurement:
    """Totals since the number of pods last changed, or a Point was last made."""

    seconds: float = 0
    finished: float = 0
    run_time: float = 0
    busy_time: float = 0

    def plus(self, queue: QueueSignals, elapsed: float) -> "_Measurement":
        # The counts cover the time between two heartbeats, not between two readings. A short
        # measurement can catch one heartbeat more or fewer, which is enough to decide a trial.
        seconds = elapsed if queue.span is None else queue.span
        return _Measurement(
            seconds=self.seconds + seconds,
            finished=self.finished + queue.finished,
            run_time=self.run_time + queue.run_time,
            busy_time=self.busy_time + queue.busy_time,
        )

    @property
    def is_enough(self) -> bool:
        """It needs 20 steps, three service times, and 20 s unless it has 100 steps in 5 s."""
        if self.finished < 20 or not self.busy_time:
            return False
        service = self.run_time / self.finished
        return self.seconds >= max(5 if self.finished >= 100 else 20, 3 * service)


_NOTHING_MEASURED = _Measurement()


class ProbePhase(Enum):
    WATCHING = auto()  # there is no cap
    SUSPECTED = auto()  # the first trial with fewer pods
    SHRINKING = auto()  # the further ones
    CAPPED = auto()
    GROWING = auto()  # a trial with more pods, in case there is more capacity now


@dataclass(frozen=True, slots=True, kw_only=True)
class Fleet:
    working: int
    draining: bool  # some pods that are leaving still run steps
    least: int  # the fewest pods that a trial may have
    wanted: int  # for this step name, if there were no cap
    braked: bool  # pods are short of memory or CPU, which more pods would help with


@dataclass(frozen=True, slots=True, kw_only=True)
class Saturation:
    phase: ProbePhase = ProbePhase.WATCHING
    cap: int | None = None
    reference: Point | None = None  # what the next Point is compared with
    cleared: Point | None = None  # where more pods were last seen to help
    best_throughput: float = 0  # in the trials with fewer pods
    since: float = 0  # when the number of pods last changed, or the phase CAPPED began
    pods: int = 0
    measurement: _Measurement = field(default_factory=_Measurement)

    @property
    def is_proven(self) -> bool:
        return self.phase not in (ProbePhase.WATCHING, ProbePhase.SUSPECTED)

    def after(
        self, queue: QueueSignals, fleet: Fleet, is_overdue: bool, elapsed: float, now: float
    ) -> "Saturation":
        is_capped = self.phase is ProbePhase.CAPPED
        is_time_to_retry = now - self.since > _TRY_MORE_AFTER_SECONDS
        if self.cap is not None and fleet.wanted <= self.cap and not queue.waiting:
            if not is_capped or is_time_to_retry:
                return Saturation(since=now)  # the load has gone, so the cap is not needed
        elif is_capped and is_time_to_retry:
            assert self.cap is not None
            return self._with_cap(ProbePhase.GROWING, math.ceil(self.cap / _SHRINK_FACTOR), now)
        is_resizing = self.cap and (fleet.draining or fleet.working != min(self.cap, fleet.wanted))
        if fleet.working != self.pods or is_resizing:
            since = self.since if is_capped else now
            return replace(self, since=since, pods=fleet.working, measurement=_NOTHING_MEASURED)

        service = self.reference.service if self.cap is not None and self.reference else 0
        if now - self.since <= service + _COUNTER_DELAY_SECONDS:
            return self  # the counters still include steps from before the change
        measured = self.measurement.plus(queue, elapsed)
        if not (fleet.working and measured.is_enough):
            is_idle = not (queue.active or queue.finished)
            return replace(self, measurement=_NOTHING_MEASURED if is_idle else measured)

        point = Point(
            pods=fleet.working,
            busy=measured.busy_time / measured.seconds,
            throughput=measured.finished / measured.seconds,
        )
        restarted = replace(self, measurement=_NOTHING_MEASURED)
        compared = restarted._compare(point, is_overdue and not fleet.braked, now)
        if compared.cap is None or compared.cap >= fleet.least:
            return compared
        if point.pods > fleet.least:
            return replace(compared, cap=fleet.least)
        if compared.is_proven:
            return compared._with_cap(ProbePhase.CAPPED, fleet.least, now)
        return Saturation(reference=point, pods=self.pods)

    def _compare(self, point: Point, is_overdue: bool, now: float) -> "Saturation":
        """Throughput "follows" the pods if it changes by at least the square root of their ratio.

        So four times the pods must give twice the throughput.
        """
        known = self.reference
        if known is None or self.phase is ProbePhase.CAPPED:
            return replace(self, reference=point)
        if self.phase is ProbePhase.WATCHING:
            return self._watch(known, point, is_overdue, now)
        following = math.sqrt(point.pods / known.pods)
        if self.phase is ProbePhase.GROWING:
            if point.throughput / known.throughput > following:
                return Saturation(reference=point, cleared=point, pods=self.pods)
        elif point.throughput >= max(_KEPT_THROUGHPUT_FRACTION, following) * self.best_throughput:
            return self._shrink(ProbePhase.SHRINKING, point, now)
        elif self.phase is ProbePhase.SUSPECTED:
            return Saturation(reference=known, cleared=known, pods=self.pods)
        return self._with_cap(ProbePhase.CAPPED, known.pods, now)

    def _watch(self, known: Point, point: Point, is_overdue: bool, now: float) -> "Saturation":
        cleared = self.cleared
        is_cleared = (
            cleared
            and point.pods < _GROWN_FACTOR * cleared.pods
            and point.service < _SLOWER_FACTOR * cleared.service
        )
        has_grown = point.pods >= _GROWN_FACTOR * known.pods
        has_slowed = has_grown and _has_slowed(known, point)
        is_untried = not has_grown and now - self.since > _UNTRIED_SIZE_SECONDS
        if is_overdue and (has_slowed or is_untried) and not is_cleared:
            return self._shrink(ProbePhase.SUSPECTED, point, now)
        has_helped = has_grown and not has_slowed
        return replace(self, reference=point, cleared=point if has_helped else cleared)

    def _shrink(self, phase: ProbePhase, point: Point, now: float) -> "Saturation":
        best = max(self.best_throughput, point.throughput)
        cap = min(round(point.pods * _SHRINK_FACTOR), point.pods - 1)
        return replace(self, reference=point, best_throughput=best)._with_cap(phase, cap, now)

    def _with_cap(self, phase: ProbePhase, cap: int, now: float) -> "Saturation":
        return replace(self, phase=phase, cap=cap, since=now, measurement=_NOTHING_MEASURED)


def _has_slowed(before: Point, now: Point) -> bool:
    """Whether throughput has risen far less than the busy slots have, or than the pods have.

    Pods count too because adaptive concurrency falls as steps slow, so slots may not grow.
    """
    gain = now.throughput / before.throughput
    return any(
        growth >= _GROWN_FACTOR and growth / gain >= min(_SLOWER_FACTOR, growth**0.7)
        for growth in (now.busy / before.busy, now.pods / before.pods)
    )
