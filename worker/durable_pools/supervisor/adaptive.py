"""Adaptive concurrency: how many slots each step name gets. It does no I/O and reads no clock.

The slots double while steps stay as quick as they were, and after the first cut they grow by their
square root. They are cut when steps slow down, fail or stall, and at the CPU and memory ceilings.

Slowing down is measured by a gradient: twice the baseline duration over the recent median. It is 2
when nothing has changed. With a baseline of 100 ms and a median of 400 ms it is about 0.5, which
halves the slots.
"""

import math
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median

from durable_pools.concurrency import Adaptive

_MAX_DURATIONS = 100
_MIN_DURATIONS = 5  # the median of fewer says more about the inputs than about the load
_JITTER_SECONDS = 0.005  # so that noise in very quick steps does not look like slowing down
_QUEUING_GRADIENT = 0.7  # below this, the slots are cut
_STEADY_GRADIENT = 0.9  # from this up, they may grow
_SATURATED_SHARE = 0.8  # they grow only if this share of them has been in use
_MAX_FAILED_SHARE = 0.2
_OVERDUE_FACTOR = 3  # a step has stalled at this multiple of its name's longest duration


@dataclass(frozen=True, slots=True)
class Pressure:
    """The state of the process at a tick."""

    ram_pct: float = 0
    cpu_pct: float = 0
    cpu_bound: bool = False  # the runners are using all the CPU that they can
    busiest: int = 0  # the most steps in flight under any one name
    youngest: Mapping[str, float] = field(default_factory=dict)  # each name's lowest age in flight


@dataclass(frozen=True, slots=True)
class Adjustment:
    at: float
    before: int
    after: int
    reason: str


@dataclass(slots=True)
class _Latency:
    """One name's durations. If names were mixed, a slow one would look like an overload."""

    recent: deque[float] = field(default_factory=lambda: deque(maxlen=_MAX_DURATIONS))
    # Not yet judged: each duration, with how many were in flight when that step started.
    fresh: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=_MAX_DURATIONS))
    baseline: float | None = None
    before_shrink: tuple[float, float] = (math.inf, 0)

    def gradient(self, at_minimum: bool) -> float:
        p50, in_flight = map(median, zip(*self.fresh, strict=True))
        self.fresh.clear()
        # If running fewer did not make them quicker, the steps are just slower than they were.
        p50_before, in_flight_before = self.before_shrink
        is_slower_anyway = (
            in_flight <= 0.8 * in_flight_before and p50 > _STEADY_GRADIENT * p50_before
        )
        if self.baseline is None or p50 < self.baseline or is_slower_anyway or at_minimum:
            self.baseline = p50
        gradient = (2 * self.baseline + _JITTER_SECONDS) / p50 if p50 else math.inf
        self.before_shrink = (p50, in_flight) if gradient < _QUEUING_GRADIENT else (math.inf, 0)
        return float(gradient)


class AdaptiveConcurrency:
    def __init__(self, config: Adaptive) -> None:
        self.config = config
        self.slots = config.start
        self.last: Adjustment | None = None
        self._latency: dict[str, _Latency] = defaultdict(_Latency)
        self._pressure = Pressure()
        self._doubling = True
        self._gradient = 1.0
        self._lowered_at = -math.inf
        self._saturated = False
        self._settled = self._failed = self._since_decision = self._stalled_ticks = 0

    def started(self, in_flight: int) -> None:
        """A step started, and its name now has this many in flight."""
        self._saturated |= in_flight >= _SATURATED_SHARE * self.slots

    def settled(self, name: str, duration: float, in_flight: int, ok: bool, now: float) -> None:
        """`in_flight` is how many of its name were in flight when the step started."""
        latency = self._latency[name]
        latency.recent.append(duration)
        if now - duration >= self._lowered_at:  # only steps that began after the last cut
            latency.fresh.append((duration, in_flight))
        self._settled += 1
        self._failed += not ok
        self._since_decision += 1
        if self._doubling and self._since_decision >= self.slots and not self._reason_to_shrink():
            self._follow_latency(now)

    def tick(self, pressure: Pressure, now: float) -> None:
        self._pressure = pressure
        self.started(pressure.busiest)
        self._stalled_ticks = self._stalled_ticks + 1 if self._is_stalled() else 0
        if reason := self._reason_to_shrink():
            lower = math.floor(0.8 * self.slots) if reason == "ram_ceiling" else self.slots - 1
            self._move(lower, reason, now)
        elif self._settled:
            self._follow_latency(now)
        elif self._may_grow() and not (pressure.cpu_bound or self._stalled_ticks):
            # No step has ended since the last tick, so there is no evidence. Grow by only one.
            self._move(self.slots + 1, "grow", now)
        self._settled = self._failed = 0

    def _reason_to_shrink(self) -> str | None:
        config, pressure = self.config, self._pressure
        if pressure.ram_pct >= config.ram_ceiling_pct:
            return "ram_ceiling"
        if config.cpu_ceiling_pct is not None and pressure.cpu_pct >= config.cpu_ceiling_pct:
            return "cpu_ceiling"
        if self._failed > _MAX_FAILED_SHARE * self._settled or self._stalled_ticks >= 2:
            return "backpressure"
        return None

    def _is_stalled(self) -> bool:
        """Whether no step has ended, and each one in flight is far older than its name's usual."""
        ages = self._pressure.youngest
        if self._settled or not ages:
            return False
        return all(
            age > _OVERDUE_FACTOR * max(self._latency[name].recent, default=math.inf)
            for name, age in ages.items()
        )

    def _follow_latency(self, now: float) -> None:
        self._since_decision = 0
        at_minimum = self.slots == self.config.min
        gradients = [
            latency.gradient(at_minimum)
            for latency in self._latency.values()
            if len(latency.fresh) >= _MIN_DURATIONS
        ]
        if gradients:
            self._gradient = min(gradients)
        if gradients and self._gradient < _QUEUING_GRADIENT:
            self._move(math.floor(self.slots * self._gradient), "shrink", now)
        elif self._may_grow():
            step = self.slots if self._doubling else math.isqrt(self.slots)
            self._move(self.slots + step, "grow", now)
        self._saturated = False

    def _may_grow(self) -> bool:
        return self._saturated and self._gradient >= _STEADY_GRADIENT

    def _move(self, to: int, reason: str, now: float) -> None:
        self._saturated = False
        to = min(max(to, self.config.min), self.config.max)
        if to < self.slots:
            self._doubling = False
            self._lowered_at = now
            for latency in self._latency.values():
                latency.fresh.clear()
        if to != self.slots:
            self.last = Adjustment(now, self.slots, to, reason)
            self.slots = to
