"""What each rule would have cost a pool, how late its steps would have been, and which is best.

The best rule has the lowest cost once a price has been added for its late steps. That price is set
by feedback from the real pool: it rises when too many real steps are late, and falls when few are.
So the pool uses the 5% that may be late to save pods, and errors in the replay are corrected.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from durable_operator.scaling.replay import Charges, Values
from durable_operator.scaling.rules import RULES

# The scores are moving averages over this many steps, but over an hour at least and three days at
# most. The real pool's lateness is averaged over three times as long.
_WINDOW_STEPS = 3000
_MIN_WINDOW_SECONDS = 3600
_MAX_WINDOW_SECONDS = 3 * 86_400
_LATENESS_WINDOW_FACTOR = 3

# The aim: this fraction of steps would be late if the worst recent burst came once more.
_AIM_LATE_FRACTION = 0.04
# The price starts as if this many steps had met the aim, so the first late ones cannot swing it.
_PRIOR_STEPS = 300
# At a price of 4, a rule may use 4% more pod time to have 1% fewer of its steps late.
_MIN_PRICE = 1.5
_PRICE_AT_AIM = 4
_MAX_PRICE = 25
_PRICE_GROWTH = 100  # the price grows by a factor of e for each further 1% of late steps
# A rule that is this much later than the most punctual one would use up the 5% before the price
# could rise to stop it. So its lateness beyond that has an extra price.
_FAR_TOO_LATE_FRACTION = 0.08
_EXTRA_PRICE = 10
# Hysteresis: a rule must be this much cheaper than the one that is followed to replace it.
_SWITCH_MARGIN_FRACTION = 0.01


def _zeros() -> Values:
    return np.zeros(len(RULES))


@dataclass(frozen=True, slots=True, kw_only=True)
class Scores:
    """Exponentially weighted totals: the older a part is, the less it counts."""

    # Of the replay.
    pod_seconds: Values = field(default_factory=_zeros)
    late: Values = field(default_factory=_zeros)
    steps: float = 0
    seconds: float = 0
    # Of the real pool.
    started: float = 0
    started_late: float = 0
    burst: float = 0  # the late steps within about one start-up time plus one target wait
    worst_burst: float = 0  # the highest that `burst` has been

    def after(self, charges: Charges, arrived: float, seconds: float) -> "Scores":
        windows = min(seconds / _MIN_WINDOW_SECONDS, arrived / _WINDOW_STEPS)
        windows = max(windows, seconds / _MAX_WINDOW_SECONDS)
        decay = math.exp(-windows)
        slow_decay = math.exp(-windows / _LATENESS_WINDOW_FACTOR)
        return Scores(
            pod_seconds=self.pod_seconds * decay + charges.pod_seconds,
            late=self.late * decay + charges.late,
            steps=self.steps * decay + arrived,
            seconds=self.seconds * decay + seconds,
            started=self.started * slow_decay,
            started_late=self.started_late * slow_decay,
            burst=self.burst,
            worst_burst=self.worst_burst * slow_decay,
        )

    def with_starts(self, started: float, late: float, rounds: float) -> "Scores":
        """`rounds` is the time that has passed. One round is a start-up time plus a target wait."""
        burst = self.burst * math.exp(-rounds) + late
        return replace(
            self,
            started=self.started + started,
            started_late=self.started_late + late,
            burst=burst,
            worst_burst=max(self.worst_burst, burst),
        )

    @property
    def excess_lateness(self) -> float:
        """The fraction of the real pool's steps that were late, less the fraction aimed for."""
        late = self.started_late + self.worst_burst
        return (late - _AIM_LATE_FRACTION * self.started) / (self.started + _PRIOR_STEPS)

    def best(self, followed: int | None, backlog_cost: Values, unfit: NDArray[np.bool_]) -> int:
        """The index in RULES of the rule to follow."""
        price = _PRICE_AT_AIM * math.exp(_PRICE_GROWTH * min(self.excess_lateness, 1))
        price = min(max(price, _MIN_PRICE), _MAX_PRICE)
        late = self.late / max(self.steps, 1)
        # On a logarithmic scale, so that a difference of 0.01 is 1% of pod time in any pool.
        costs = np.log1p(self.pod_seconds + backlog_cost) + price * late
        costs += _EXTRA_PRICE * np.maximum(late - (late.min() + _FAR_TOO_LATE_FRACTION), 0)
        costs[unfit] = math.inf
        if followed is not None:
            costs[followed] -= _SWITCH_MARGIN_FRACTION
        return int(costs.argmin())
