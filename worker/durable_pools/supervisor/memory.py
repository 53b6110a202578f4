"""Whether memory has room for another step. Pure: it is shown readings, with their times."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

# Seconds of a name's running time.
_FIRST_LOOK = 1
_MEMORY = 30


@dataclass(slots=True)
class _Cost:
    """The most memory that one step of a name has lately been seen to take."""

    watched: float = 0
    finished_once: bool = False
    peak: float = 0
    earlier_peak: float = 0

    @property
    def size(self) -> float:
        return max(self.peak, self.earlier_peak)

    @property
    def known(self) -> bool:
        return self.finished_once or self.watched >= _FIRST_LOOK

    def add(self, size: float, seconds: float) -> None:
        if (self.watched + seconds) // _MEMORY > self.watched // _MEMORY:
            self.earlier_peak, self.peak = self.peak, 0
        self.watched += seconds
        self.peak = max(self.peak, size)


class MemoryGate:
    """`running` is always the number of steps in flight under each name that has any."""

    def __init__(self, ceiling_pct: float) -> None:
        self._share = ceiling_pct / 100
        self._costs: dict[str, _Cost] = defaultdict(_Cost)
        self._used = self._idle = self._ceiling = self._at = 0.0

    def observe(self, used: int, limit: int, running: Mapping[str, int], now: float) -> None:
        seconds, self._at = now - self._at, now
        self._used, self._ceiling = used, limit * self._share
        if not running:
            self._idle = used
            return
        grown = max(used - self._idle, 0)
        expected = self._expected(running)
        # A surprise is put down to the names that have not been seen before, if there are any.
        blamed = [name for name in running if not self._costs[name].known] or list(running)
        surprise = (grown - expected) / sum(running[name] for name in blamed)
        for name in running:
            cost = self._costs[name]
            if grown < expected:
                cost.add(cost.size * grown / expected, seconds)
            else:
                cost.add(cost.size + (surprise if name in blamed else 0), seconds)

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
