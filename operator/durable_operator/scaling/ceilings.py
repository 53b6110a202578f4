"""The most steps of one name that its fleet-wide limits would keep running."""

import math

from durable_operator.scaling.signals import Ceiling, QueueSignals

# A rate's sliding window frees its permits in bursts, and a permit that finds no free slot is
# wasted. So a pool keeps this many times the slots that the rate fills on average.
_HEADROOM_FACTOR = 1.25


def most_at_once(queue: QueueSignals, service: float | None) -> tuple[float, str]:
    """The lowest of the ceilings, and what sets it. `service` is a step's time, if it is known."""
    seconds = max(2 * queue.age, 1) if service is None else service
    allowed = ((_allowed(each, queue, seconds), each.why) for each in queue.ceilings)
    return min(allowed, default=(math.inf, ""))


def _allowed(ceiling: Ceiling, queue: QueueSignals, seconds: float) -> float:
    if ceiling.per_second is None:
        return queue.active + ceiling.room
    if queue.waiting <= ceiling.room:
        return math.inf
    return ceiling.per_second * seconds * _HEADROOM_FACTOR
