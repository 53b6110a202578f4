"""What one step name's counters say of its service time and its usual load."""

import math
from typing import NamedTuple

from durable_operator.scaling.signals import QueueSignals

_STEPS = 100  # over which the service time is averaged
# The usual load is averaged over ten start-up times, and at least two minutes.
_STARTUPS, _LEAST_SPAN = 10, 120
_FOREIGN_SPAN = 15  # seconds


class Load(NamedTuple):
    """Totals in which the older part counts for less."""

    finished: float = 0
    run_time: float = 0  # of the finished steps
    spent_time: float = 0  # on those and on the unfinished ones
    seconds: float = 0
    busy_time: float = 0  # within those seconds
    foreign: float = 0  # the slots that other fleets have kept busy, on average
    silent_for: float = 0  # with steps in flight, and none finishing

    def after(self, queue: QueueSignals, elapsed: float, startup: float) -> "Load":
        by_steps = math.exp(-queue.finished / _STEPS)
        span = max(_STARTUPS * startup, _LEAST_SPAN)
        by_time = math.exp(-elapsed / span)
        weight = span * (1 - by_time)
        is_silent = queue.active and not queue.finished and (self.silent_for or elapsed < 2)
        return Load(
            self.finished * by_steps + queue.finished,
            self.run_time * by_steps + queue.run_time,
            self.spent_time * by_steps + queue.busy_time,
            self.seconds * by_time + weight,
            self.busy_time * by_time + queue.busy_time * (weight / elapsed if elapsed else 1),
            queue.foreign + (self.foreign - queue.foreign) * math.exp(-elapsed / _FOREIGN_SPAN),
            self.silent_for + elapsed if is_silent else 0,
        )

    @property
    def service(self) -> float | None:
        """The quick steps finish first, so the time spent on the others counts too."""
        return max(self.spent_time / self.finished, 0.001) if self.finished else None

    @property
    def is_familiar(self) -> bool:
        """Whether any step has finished that is like those in flight."""
        return bool(self.finished) and self.silent_for <= 3 * self.run_time / self.finished + 2

    @property
    def usual(self) -> float:
        return self.busy_time / max(self.seconds, 1)
