"""How many steps were on time over the last hour and day, and what the pods cost."""

import operator
from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

from durable_operator.scaling.signals import Signals

HOUR, DAY = 3600, 86_400
BUCKETS = {HOUR: 12, DAY: 24}  # a period is its whole buckets, the newest of them unfinished


class Use(NamedTuple):
    steps: float = 0
    late: float = 0
    pod_seconds: float = 0
    work_seconds: float = 0  # of pods that are always full

    def plus(self, other: "Use") -> "Use":
        return Use(*map(operator.add, self, other))

    @property
    def on_time(self) -> float | None:
        return max(1 - self.late / self.steps, 0) if self.steps else None


def use_of(signals: Signals, seconds: float, per_pod: float, shared: int | None) -> Use:
    """Each name has `per_pod` slots of its own, so a pod's work is that of its busiest name."""
    queues = signals.queues or ()
    busy = [queue.busy_time / queue.batch_size for queue in queues]
    work = max(max(busy, default=0) / per_pod, sum(busy) / shared if shared else 0)
    steps, late = sum(queue.started for queue in queues), sum(queue.late for queue in queues)
    return Use(steps, late, len(signals.pods) * seconds, work)


class Usage(NamedTuple):
    buckets: Mapping[tuple[int, int], Use] = {}  # by period, and number since the epoch

    def plus(self, use: Use, now: float) -> "Usage":
        buckets = {key: each for key, each in self.buckets.items() if _is_current(*key, now)}
        for period in BUCKETS:
            key = period, bucket_number(period, now)
            buckets[key] = buckets.get(key, Use()).plus(use)
        return Usage(buckets)

    def over(self, period: int, now: float) -> Use:
        within = (
            use for key, use in self.buckets.items() if key[0] == period and _is_current(*key, now)
        )
        return reduce(Use.plus, within, Use())


def bucket_number(period: int, now: float) -> int:
    return int(now * BUCKETS[period] // period)


def _is_current(period: int, number: int, now: float) -> bool:
    return number > bucket_number(period, now) - BUCKETS[period]
