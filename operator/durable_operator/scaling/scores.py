"""What each rule would have cost a pool and how late its steps would have been, and which is best.

The best rule has the lowest cost once its late steps have been paid for. Their price follows the
real pool's lateness, which spends the 5% that may be late and makes up for the shadows' errors.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from durable_operator.scaling.rules import RULES
from durable_operator.scaling.shadows import Charges, Values

# The scores remember this many steps, but no less than an hour and no more than three days.
_STEPS, _LEAST_MEMORY, _MOST_MEMORY = 3000, 3600, 3 * 86_400
_LATENESS_MEMORY = 3  # times as long as that

_AIM = 0.04  # the part of steps that would be late if the worst burst came again
_PRIOR_STEPS = 300  # at the aim, so that the first few late steps do not set the price
# A price of 4 is 4% more pod time for 1% fewer late steps.
_LEAST_PRICE, _PRICE_AT_AIM, _MOST_PRICE = 1.5, 4, 25
_PRICE_GROWTH = 100  # it grows by a factor of e for each 1% of steps that is late
# Lateness this far above the best rule's would use up the 5% faster than the price can rise.
_FAR_TOO_LATE, _SURCHARGE = 0.08, 10
_LOYALTY = 0.01  # another rule must be this much cheaper than the one that is followed


class Scores(NamedTuple):
    """Totals in which the older part counts for less."""

    pod_seconds: Values = np.zeros(len(RULES))
    late: Values = np.zeros(len(RULES))
    steps: float = 0
    seconds: float = 0
    # Of the real pool.
    started: float = 0
    started_late: float = 0
    worst_burst: float = 0  # the most late steps that came together
    burst: float = 0  # the late steps of the last start-up time and target wait

    def after(self, charges: Charges, arrived: float, seconds: float) -> "Scores":
        age = max(seconds / _MOST_MEMORY, min(seconds / _LEAST_MEMORY, arrived / _STEPS))
        fade, slow_fade = math.exp(-age), math.exp(-age / _LATENESS_MEMORY)
        return Scores(
            self.pod_seconds * fade + charges.pod_seconds,
            self.late * fade + charges.late,
            self.steps * fade + arrived,
            self.seconds * fade + seconds,
            self.started * slow_fade,
            self.started_late * slow_fade,
            self.worst_burst * slow_fade,
            self.burst,
        )

    def with_starts(self, started: float, late: float, rounds: float) -> "Scores":
        """`rounds` is the time that has passed, in start-up times and target waits together."""
        burst = self.burst * math.exp(-rounds) + late
        totals = self.started + started, self.started_late + late
        return Scores(*self[:4], *totals, max(self.worst_burst, burst), burst)

    @property
    def excess(self) -> float:
        """How much more of the real pool's steps were late than it aims for."""
        late = self.started_late + self.worst_burst
        return (late - _AIM * self.started) / (self.started + _PRIOR_STEPS)

    def best(self, followed: int | None, owed: Values, unfit: NDArray[np.bool_]) -> int:
        price = _PRICE_AT_AIM * math.exp(_PRICE_GROWTH * min(self.excess, 1))
        late = self.late / max(self.steps, 1)
        price = min(max(price, _LEAST_PRICE), _MOST_PRICE)
        costs = np.log1p(self.pod_seconds + owed) + price * late
        costs += _SURCHARGE * np.maximum(late - (late.min() + _FAR_TOO_LATE), 0)
        costs[unfit] = math.inf
        if followed is not None:
            costs[followed] -= _LOYALTY
        return int(costs.argmin())
