"""What a pool's status says of its autoscaler, which is also how that outlives a leader."""

from typing import NamedTuple

from pydantic import ValidationError

from durable_operator.api.scaling import AutoscalerStatus, Period
from durable_operator.model.objects import Json
from durable_operator.model.problems import timestamp
from durable_operator.scaling import record
from durable_operator.scaling.decide import Decision, Memory
from durable_operator.scaling.signals import Policy, Signals
from durable_operator.scaling.supply import Supply
from durable_operator.scaling.usage import DAY, HOUR, Usage, Use, use_of

_EVERY = 30  # seconds between new reports of a pool that has pods


class Report(NamedTuple):
    status: AutoscalerStatus | None = None  # None until the pool has had a pod
    usage: Usage = Usage()
    unreported: Use = Use()
    reported_at: float = 0
    pods_seen_at: float | None = None  # None if there were none when the pool was last planned

    def after(self, policy: Policy, signals: Signals, decision: Decision, now: float) -> "Report":
        memory, seen_at = decision.memory, now if signals.pods else None
        seconds = 0 if self.pods_seen_at is None else max(now - self.pods_seen_at, 0)
        per_pod = memory.supply.per_pod or policy.concurrency
        use = self.unreported.plus(use_of(signals, seconds, per_pod, policy.max_in_flight))
        if not any(use) or (signals.pods and 0 <= now - self.reported_at < _EVERY):
            return Report(self.status, self.usage, use, self.reported_at, seen_at)

        usage, tuner = self.usage.plus(use, now), memory.tuner
        given = policy.target_wait, memory.supply.start_time(signals.pods)
        status = AutoscalerStatus(
            rule=tuner.rule(*given).describe(*given),
            why=tuner.why(*given),
            as_of=timestamp(now),
            last_hour=_period(usage.over(HOUR, now)),
            last_day=_period(usage.over(DAY, now)),
            learned=record.encode(tuner, usage, now),
        )
        return Report(status, usage, Use(), now, seen_at)


def recall(status: Json) -> tuple[Memory, Report]:
    """What an earlier leader has left in a pool's status."""
    supply = Supply(status.get("startupSeconds"))
    try:
        stored = AutoscalerStatus.model_validate(status["autoscaler"])
    except (KeyError, ValidationError):
        return Memory(supply), Report()
    tuner, usage = record.decode(stored.learned or "")
    return Memory(supply, tuner), Report(stored, usage)


def _period(use: Use) -> Period:
    return Period(
        steps=round(use.steps),
        on_time_percent=None if use.on_time is None else round(100 * use.on_time, 1),
        pod_hours=round(use.pod_seconds / HOUR, 3),
        work_hours=round(use.work_seconds / HOUR, 3),
    )
