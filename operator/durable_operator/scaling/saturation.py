"""Finds the fleet size beyond which something downstream gives no more throughput.

Steps that slow down as the fleet grows are only grounds for suspicion, since they may have become
slower anyway. The proof is a probe: with fewer pods, the throughput stays.
"""

import math
import operator
from enum import Enum, auto
from typing import NamedTuple

from durable_operator.scaling.signals import QueueSignals

_GROWN = 1.2
_STEP = 0.7  # the size of each downward probe's fleet, against the last
_KEPT = 0.9  # of the best throughput
_SLOWER = 1.5

# Seconds.
_UNTRIED = 60  # behind, at a size that was reached in one leap and so was never judged
_PROBE_AFTER = 120
_STALE = 2  # a worker's counters, by the time that they are read


class Point(NamedTuple):
    pods: int
    busy: float
    throughput: float

    @property
    def service(self) -> float:
        return self.busy / self.throughput


class _Window(NamedTuple):
    """Totals since the fleet last changed, or was last judged."""

    seconds: float = 0
    finished: float = 0
    run_time: float = 0
    busy_time: float = 0


class Phase(Enum):
    WATCHING = auto()
    DOUBTING = auto()  # the first downward probe
    DESCENDING = auto()
    HOLDING = auto()
    PROBING = auto()  # upwards, in case there is more capacity now


class Fleet(NamedTuple):
    working: int
    draining: bool  # some that are leaving still run steps
    least: int
    wanted: int  # for this step name, were there no cap
    braked: bool  # short of memory or CPU, which more pods do mend


class Saturation(NamedTuple):
    phase: Phase = Phase.WATCHING
    cap: int | None = None
    reference: Point | None = None
    cleared: Point | None = None  # where more pods were last seen to help
    best: float = 0  # the highest throughput in the downward probes
    since: float = 0  # when the fleet last changed, or the hold began
    pods: int = 0
    window: _Window = _Window()

    @property
    def is_proven(self) -> bool:
        return self.phase not in (Phase.WATCHING, Phase.DOUBTING)

    def after(
        self, queue: QueueSignals, fleet: Fleet, behind: bool, elapsed: float, now: float
    ) -> "Saturation":
        """`behind` is whether steps are waiting longer than the target."""
        if self.cap is not None and fleet.wanted <= self.cap and not queue.waiting:
            if self.phase is not Phase.HOLDING or now - self.since > _PROBE_AFTER:
                return Saturation(since=now)
        elif self.phase is Phase.HOLDING and now - self.since > _PROBE_AFTER:
            assert self.cap is not None
            return self._trying(Phase.PROBING, math.ceil(self.cap / _STEP), now)
        unsettled = self.cap and (fleet.draining or fleet.working != min(self.cap, fleet.wanted))
        if fleet.working != self.pods or unsettled:
            since = self.since if self.phase is Phase.HOLDING else now
            return self._replace(since=since, pods=fleet.working, window=_Window())

        finishing = self.reference.service if self.cap is not None and self.reference else 0
        if now - self.since <= finishing + _STALE:
            return self  # the counters still tell of steps from before the change
        # A short window can catch one heartbeat more or fewer, which would decide a probe.
        span = elapsed if queue.span is None else queue.span
        news = (span, queue.finished, queue.run_time, queue.busy_time)
        window = _Window(*map(operator.add, self.window, news))
        if not (fleet.working and _is_enough(window)):
            return self._replace(window=window if queue.active or queue.finished else _Window())
        seconds = window.seconds
        point = Point(fleet.working, window.busy_time / seconds, window.finished / seconds)
        judged = self._replace(window=_Window())._judge(point, behind and not fleet.braked, now)
        if judged.cap is None or judged.cap >= fleet.least:
            return judged
        if point.pods > fleet.least:
            return judged._replace(cap=fleet.least)
        if judged.is_proven:
            return judged._trying(Phase.HOLDING, fleet.least, now)
        return Saturation(reference=point, pods=self.pods)

    def _judge(self, point: Point, behind: bool, now: float) -> "Saturation":
        known = self.reference
        if known is None or self.phase is Phase.HOLDING:
            return self._replace(reference=point)
        if self.phase is Phase.WATCHING:
            return self._watch(known, point, behind, now)
        if self.phase is Phase.PROBING:
            if point.throughput / known.throughput > math.sqrt(point.pods / known.pods):
                return Saturation(reference=point, cleared=point, pods=self.pods)
        elif point.throughput >= max(_KEPT, math.sqrt(point.pods / known.pods)) * self.best:
            return self._descend(Phase.DESCENDING, point, now)
        elif self.phase is Phase.DOUBTING:
            return Saturation(reference=known, cleared=known, pods=self.pods)
        return self._trying(Phase.HOLDING, known.pods, now)

    def _watch(self, known: Point, point: Point, behind: bool, now: float) -> "Saturation":
        cleared, grown = self.cleared, point.pods >= _GROWN * known.pods
        is_cleared = (
            cleared
            and point.pods < _GROWN * cleared.pods
            and point.service < _SLOWER * cleared.service
        )
        slowed = grown and _has_slowed(known, point)
        doubtful = slowed or (not grown and now - self.since > _UNTRIED)
        if behind and doubtful and not is_cleared:
            return self._descend(Phase.DOUBTING, point, now)
        return self._replace(reference=point, cleared=point if grown and not slowed else cleared)

    def _descend(self, phase: Phase, point: Point, now: float) -> "Saturation":
        noted = self._replace(reference=point, best=max(self.best, point.throughput))
        return noted._trying(phase, min(round(point.pods * _STEP), point.pods - 1), now)

    def _trying(self, phase: Phase, cap: int, now: float) -> "Saturation":
        return self._replace(phase=phase, cap=cap, since=now, window=_Window())


def _is_enough(window: _Window) -> bool:
    if window.finished < 20 or not window.busy_time:
        return False
    least = max(5 if window.finished >= 100 else 20, 3 * window.run_time / window.finished)
    return window.seconds >= least


def _has_slowed(before: Point, now: Point) -> bool:
    """In steps for each busy slot, or for each pod, since adaptive limits fall as steps slow."""
    gain = now.throughput / before.throughput
    return any(
        grown >= _GROWN and grown / gain >= min(_SLOWER, grown**0.7)
        for grown in (now.busy / before.busy, now.pods / before.pods)
    )
