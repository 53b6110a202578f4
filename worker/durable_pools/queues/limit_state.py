"""What every store keeps of a limit besides its permits. Times are in milliseconds."""

from typing import Annotated

from msgspec import Meta, Struct

from durable_pools.queues.readings import LimitReading
from durable_pools.wire.limits import Limit, parse_rate

MAX_STATE_BYTES = 2**17  # a tenant can write anything there
UNREADABLE = "its state is not one that a worker wrote"

_Positive = Annotated[int, Meta(gt=0)]


class Window(Struct):
    """The uses of a rate. There is one for each period that a worker has asked about."""

    period: _Positive
    allowance: _Positive  # as the last worker to ask had it
    asked_at: int = 0
    debt: int = 0  # charges that did not fit
    ends: list[int] = []  # when each use stops counting
    amounts: list[int] = []
    # Their ratio tells the autoscaler what a start has lately cost, with its charges.
    starts: int = 0
    spent: int = 0


class Waiter(Struct):
    """A queue that has been refused a permit."""

    queue: str
    since: int
    asks_at: int
    is_held: bool  # by this limit, and not only by another of the queue's


class LimitState(Struct):
    paused_until: int = 0
    windows: list[Window] = []
    line: list[Waiter] = []

    def reading(self, limit: Limit, running: int, starting: int, now: int) -> LimitReading:
        """`starting` are those of the `running` permits whose steps may not have begun."""
        used, cost = 0, 1.0
        if limit.rate:
            allowance, period = parse_rate(limit.rate)
            used = starting
            if window := next((w for w in self.windows if w.period == period * 1000), None):
                used += _used(window, allowance, now)
                cost = max(window.spent / max(window.starts, 1), 1)
        return LimitReading(
            running=running,
            used=used,
            cost=cost,
            paused_ms=max(self.paused_until - now, 0),
            holding_back=frozenset(
                each.queue for each in self.line if each.is_held and each.asks_at + 1000 > now
            ),
        )


def _used(window: Window, allowance: int, now: int) -> int:
    """Debt is paid only when a worker next asks, so this takes off what is due to be paid."""
    entries = list(zip(window.ends, window.amounts, strict=False))
    idle_periods = max(now - max(window.ends, default=now), 0) // window.period
    debt = max(window.debt - idle_periods * allowance, 0)
    return debt + max(sum(amount for end, amount in entries if end > now), 0)
