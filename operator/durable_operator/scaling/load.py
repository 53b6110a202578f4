"""Moving averages of one step name's service time and load."""

import math
from dataclasses import dataclass

from durable_operator.scaling.signals import QueueSignals

_SERVICE_WINDOW_STEPS = 100
# The usual load is averaged over ten start-up times, or two minutes if that is longer.
_LOAD_WINDOW_STARTUPS = 10
_MIN_LOAD_WINDOW_SECONDS = 120
_FOREIGN_WINDOW_SECONDS = 15
_GAP_SECONDS = 4  # a pool with pods is planned every second, or among many every third


@dataclass(frozen=True, slots=True, kw_only=True)
class LoadAverages:
    """Exponentially weighted totals: the older a part is, the less it counts."""

    finished: float = 0
    run_time: float = 0  # of the finished steps
    spent_time: float = 0  # on the finished steps and the unfinished ones
    seconds: float = 0
    busy_time: float = 0  # slot-seconds within those seconds
    foreign: float = 0  # the slots that other workers on the queue keep busy, on average
    silent_for: float = 0  # how long steps have been running with none of them finishing

    def after(self, queue: QueueSignals, elapsed: float, startup: float) -> "LoadAverages":
        decay_by_steps = math.exp(-queue.finished / _SERVICE_WINDOW_STEPS)
        window = max(_LOAD_WINDOW_STARTUPS * startup, _MIN_LOAD_WINDOW_SECONDS)
        decay_by_time = math.exp(-elapsed / window)
        weight = window * (1 - decay_by_time)
        new_busy_time = queue.busy_time * (weight / elapsed if elapsed else 1)
        foreign_decay = math.exp(-elapsed / _FOREIGN_WINDOW_SECONDS)
        # After a gap between readings, the running steps may have only just started.
        has_watched = self.silent_for or elapsed < _GAP_SECONDS
        is_silent = queue.active and not queue.finished and has_watched
        return LoadAverages(
            finished=self.finished * decay_by_steps + queue.finished,
            run_time=self.run_time * decay_by_steps + queue.run_time,
            spent_time=self.spent_time * decay_by_steps + queue.busy_time,
            seconds=self.seconds * decay_by_time + weight,
            busy_time=self.busy_time * decay_by_time + new_busy_time,
            foreign=queue.foreign + (self.foreign - queue.foreign) * foreign_decay,
            silent_for=self.silent_for + elapsed if is_silent else 0,
        )

    @property
    def service(self) -> float | None:
        """The average time of a step, or None until one has finished.

        Quick steps finish first, so an average of the finished ones alone would be too low. The
        time spent on unfinished steps therefore counts too.
        """
        return max(self.spent_time / self.finished, 0.001) if self.finished else None

    @property
    def is_service_reliable(self) -> bool:
        """False if the running steps are taking far longer than any that `service` is made of."""
        return bool(self.finished) and self.silent_for <= 3 * self.run_time / self.finished + 2

    @property
    def usual(self) -> float:
        """The average number of steps that have lately been running at once."""
        return self.busy_time / max(self.seconds, 1)
