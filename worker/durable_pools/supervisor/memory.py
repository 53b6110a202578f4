"""Whether memory has room for another step. It does no I/O and reads no clock.

Steps share a process, so their memory cannot be measured one by one. Instead, whatever is in use
beyond the idle worker's own is divided among the steps in flight, and each name keeps its peak.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

# Both count only the time in which a step of the name is running.
_FIRST_MEASUREMENT_SECONDS = 1
_PEAK_WINDOW_SECONDS = 30


@dataclass(slots=True)
class _Cost:
    """The most memory that one step of a name has lately been seen to take."""

    watched_seconds: float = 0
    finished_once: bool = False
    peak: float = 0
    earlier_peak: float = 0

    @property
    def size(self) -> float:
        return max(self.peak, self.earlier_peak)

    @property
    def known(self) -> bool:
        return self.finished_once or self.watched_seconds >= _FIRST_MEASUREMENT_SECONDS

    def add(self, size: float, seconds: float) -> None:
        if (
            self.watched_seconds + seconds
        ) // _PEAK_WINDOW_SECONDS > self.watched_seconds // _PEAK_WINDOW_SECONDS:
            self.earlier_peak, self.peak = self.peak, 0
        self.watched_seconds += seconds
        self.peak = max(self.peak, size)


class MemoryGate:
    """`running` is always the number of steps in flight under each name that has any."""

    def __init__(self, ceiling_pct: float) -> None:
        self._share = ceiling_pct / 100
        self._costs: dict[str, _Cost] = defaultdict(_Cost)
        self._used = self._idle = self._ceiling = self._at = 0.0

    def observe(self, used: int, available: int, running: Mapping[str, int], now: float) -> None:
        seconds = now - self._at
        self._at = now
        self._used = used
        self._ceiling = available * self._share
        if not running:
            self._idle = used
            return
        grown = max(used - self._idle, 0)
        expected = self._expected(running)
        # Use beyond what was expected is put down to the names not yet measured, if there are any.
        growing = [name for name in running if not self._costs[name].known] or list(running)
        excess = (grown - expected) / sum(running[name] for name in growing)
        for name in running:
            cost = self._costs[name]
            if grown < expected:
                cost.add(cost.size * grown / expected, seconds)
            else:
                cost.add(cost.size + (excess if name in growing else 0), seconds)

    def finished(self, name: str) -> None:
        self._costs[name].finished_once = True

    def room(self, name: str, running: Mapping[str, int]) -> float:
        """How many more steps of this name fit. One always does, if nothing is running."""
        cost = self._costs[name]
        size = cost.size if cost.known else max(each.size for each in self._costs.values())
        # Steps that have just started have not yet taken what they will.
        free = self._ceiling - max(self._used, self._idle + self._expected(running))
        fit = 0 if free <= 0 else free // size if size else math.inf
        if not cost.known:
            fit = 0 if name in running else min(fit, 1)
        return fit if running else max(fit, 1)

    def is_measuring(self, name: str) -> bool:
        return not self._costs[name].known

    def _expected(self, running: Mapping[str, int]) -> float:
        return sum(self._costs[name].size * count for name, count in running.items())
