"""One step's limits on a simulated clock, so that a test of `500/m` does not take minutes."""

import math
from collections.abc import Mapping, Sequence

from durable_pools.wire.limits import Limit, parse_rate


class _Window:
    def __init__(self, rate: str) -> None:
        self._allowance, self._period = parse_rate(rate)
        self.uses: list[tuple[float, int]] = []  # when each stops counting, and its amount

    def room(self, now: float) -> int:
        self.uses = [(end, amount) for end, amount in self.uses if end > now]
        return self._allowance - sum(amount for _, amount in self.uses)

    def add(self, amount: int, now: float) -> None:
        """What does not fit is a debt, which uses up later periods."""
        paid = min(amount, max(self.room(now), 0))
        periods, rest = divmod(amount - paid, self._allowance)
        end = now + self._period
        self.uses += [(end, paid), (end + (periods + 1) * self._period, rest)]
        if periods:
            self.uses.append((end + periods * self._period, self._allowance))


class SimulatedLimits:
    """Steps take no time here: `now` moves only when a rate or a pause holds every step back."""

    def __init__(self, limits: Sequence[Limit]) -> None:
        self.now = 0.0
        self._has_limits = bool(limits)
        self._concurrency = min((x.concurrency or math.inf for x in limits), default=math.inf)
        self._windows = {limit.name: _Window(limit.rate) for limit in limits if limit.rate}

    def start(self, wanted: int) -> int:
        """Wait until a step may start, and start as many of `wanted` as may."""
        while full := [each for each in self._windows.values() if each.room(self.now) <= 0]:
            self.now = min(end for end, _ in full[0].uses)
        rooms = (each.room(self.now) for each in self._windows.values())
        count = int(min(wanted, self._concurrency, *rooms))
        for window in self._windows.values():
            window.add(count, self.now)
        return count

    def charge(self, charges: Mapping[str, int]) -> None:
        for name in charges.keys() & self._windows.keys():
            self._windows[name].add(max(charges[name] - 1, 0), self.now)  # the start has cost 1

    def pause(self, until: float) -> None:
        if self._has_limits:
            self.now = max(self.now, until)
