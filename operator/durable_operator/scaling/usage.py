"""How many steps were on time over the last hour and day, and what the pods cost."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce

from durable_operator.scaling.signals import Signals

HOUR_SECONDS = 3600
DAY_SECONDS = 86_400
# Each period is a sliding window of this many buckets, the newest of which is still being filled.
BUCKETS = {HOUR_SECONDS: 12, DAY_SECONDS: 24}


@dataclass(frozen=True, slots=True, kw_only=True)
class UsageTotals:
    steps: float = 0
    late: float = 0
    pod_seconds: float = 0
    work_seconds: float = 0  # the pod-seconds that the steps would take on pods that are full

    def plus(self, other: "UsageTotals") -> "UsageTotals":
        return UsageTotals(
            steps=self.steps + other.steps,
            late=self.late + other.late,
            pod_seconds=self.pod_seconds + other.pod_seconds,
            work_seconds=self.work_seconds + other.work_seconds,
        )

    @property
    def on_time(self) -> float | None:
        return max(1 - self.late / self.steps, 0) if self.steps else None


NO_USAGE = UsageTotals()


def usage_of(
    signals: Signals, seconds: float, per_pod: float, max_in_flight: int | None
) -> UsageTotals:
    """Each name has `per_pod` slots of its own, so a pod's work is that of its busiest name."""
    queues = signals.queues or ()
    busy = [queue.busy_time / queue.batch_size for queue in queues]
    for_busiest_name = max(busy, default=0) / per_pod
    for_all_names = sum(busy) / max_in_flight if max_in_flight else 0
    return UsageTotals(
        steps=sum(queue.started for queue in queues),
        late=sum(queue.late for queue in queues),
        pod_seconds=len(signals.pods) * seconds,
        work_seconds=max(for_busiest_name, for_all_names),
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    # By period, and the bucket's number since the epoch.
    buckets: Mapping[tuple[int, int], UsageTotals] = field(default_factory=dict)

    def plus(self, totals: UsageTotals, now: float) -> "Usage":
        buckets = {key: each for key, each in self.buckets.items() if _is_current(*key, now)}
        for period in BUCKETS:
            key = period, bucket_number(period, now)
            buckets[key] = buckets.get(key, NO_USAGE).plus(totals)
        return Usage(buckets=buckets)

    def over(self, period: int, now: float) -> UsageTotals:
        within = (
            totals
            for (its_period, number), totals in self.buckets.items()
            if its_period == period and _is_current(period, number, now)
        )
        return reduce(UsageTotals.plus, within, NO_USAGE)


def bucket_number(period: int, now: float) -> int:
    return int(now * BUCKETS[period] // period)


def _is_current(period: int, number: int, now: float) -> bool:
    return number > bucket_number(period, now) - BUCKETS[period]
