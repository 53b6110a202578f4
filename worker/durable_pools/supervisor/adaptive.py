"""The adaptive concurrency limit. Pure: it is told what happened, and when."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median

from durable_pools.concurrency import Adaptive

_WINDOW = 100
_ENOUGH = 5  # the median of fewer durations says more about the inputs than about the load
_JITTER = 0.005
_QUEUING = 0.7
_STEADY = 0.9
_SATURATED = 0.8
_ERRORS = 0.2
_OVERDUE = 3  # times the longest recent duration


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
    """One name's durations. Names are kept apart, or a slow one would look like queuing."""

    recent: deque[float] = field(default_factory=lambda: deque(maxlen=_WINDOW))
    # Not yet judged: each duration, with how many were in flight when that step started.
    fresh: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=_WINDOW))
    baseline: float | None = None
    before_shrink: tuple[float, float] = (math.inf, 0)

    def gradient(self, at_minimum: bool) -> float:
        p50, crowd = map(median, zip(*self.fresh, strict=True))
        self.fresh.clear()
        # If running fewer did not make them quicker, the steps are just slower than they were.
        p50_before, crowd_before = self.before_shrink
        not_our_doing = crowd <= 0.8 * crowd_before and p50 > _STEADY * p50_before
        if self.baseline is None or p50 < self.baseline or not_our_doing or at_minimum:
            self.baseline = p50
        gradient = (2 * self.baseline + _JITTER) / p50 if p50 else math.inf
        self.before_shrink = (p50, crowd) if gradient < _QUEUING else (math.inf, 0)
        return float(gradient)


class AdaptiveLimit:
    def __init__(self, config: Adaptive) -> None:
        self.config = config
        self.limit = config.start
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
        self._saturated |= in_flight >= _SATURATED * self.limit

    def settled(self, name: str, duration: float, crowd: int, ok: bool, now: float) -> None:
        """`crowd` is how many of its name were in flight when the step started."""
        latency = self._latency[name]
        latency.recent.append(duration)
        if now - duration >= self._lowered_at:  # an earlier step says nothing of the new limit
            latency.fresh.append((duration, crowd))
        self._settled += 1
        self._failed += not ok
        self._since_decision += 1
        if self._doubling and self._since_decision >= self.limit and not self._brake():
            self._follow_latency(now)

    def tick(self, pressure: Pressure, now: float) -> None:
        self._pressure = pressure
        self.started(pressure.busiest)
        self._stalled_ticks = self._stalled_ticks + 1 if self._is_stalled() else 0
        if reason := self._brake():
            lower = math.floor(0.8 * self.limit) if reason == "ram_ceiling" else self.limit - 1
            self._move(lower, reason, now)
        elif self._settled:
            self._follow_latency(now)
        elif self._may_grow() and not (pressure.cpu_bound or self._stalled_ticks):
            self._move(self.limit + 1, "grow", now)  # slow steps give no evidence, so feel the way
        self._settled = self._failed = 0

    def _brake(self) -> str | None:
        config, pressure = self.config, self._pressure
        if pressure.ram_pct >= config.ram_ceiling_pct:
            return "ram_ceiling"
        if config.cpu_ceiling_pct is not None and pressure.cpu_pct >= config.cpu_ceiling_pct:
            return "cpu_ceiling"
        if self._failed > _ERRORS * self._settled or self._stalled_ticks >= 2:
            return "backpressure"
        return None

    def _is_stalled(self) -> bool:
        """Nothing settled, and all that is in flight has run far longer than its kind does."""
        ages = self._pressure.youngest
        if self._settled or not ages:
            return False
        return all(
            age > _OVERDUE * max(self._latency[name].recent, default=math.inf)
            for name, age in ages.items()
        )

    def _follow_latency(self, now: float) -> None:
        self._since_decision = 0
        at_minimum = self.limit == self.config.min
        gradients = [
            latency.gradient(at_minimum)
            for latency in self._latency.values()
            if len(latency.fresh) >= _ENOUGH
        ]
        if gradients:
            self._gradient = min(gradients)
        if gradients and self._gradient < _QUEUING:
            self._move(math.floor(self.limit * self._gradient), "shrink", now)
        elif self._may_grow():
            step = self.limit if self._doubling else math.isqrt(self.limit)
            self._move(self.limit + step, "grow", now)
        self._saturated = False

    def _may_grow(self) -> bool:
        return self._saturated and self._gradient >= _STEADY

    def _move(self, to: int, reason: str, now: float) -> None:
        self._saturated = False
        to = min(max(to, self.config.min), self.config.max)
        if to < self.limit:
            self._doubling = False
            self._lowered_at = now
            for latency in self._latency.values():
                latency.fresh.clear()
        if to != self.limit:
            self.last = Adjustment(now, self.limit, to, reason)
            self.limit = to
