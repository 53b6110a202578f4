"""A pool's `status.autoscaler`, from which a new leader also restores what has been learned."""

from dataclasses import dataclass, field, replace

from pydantic import ValidationError

from durable_operator.api.scaling import AutoscalerStatus, Period
from durable_operator.model.objects import Json
from durable_operator.model.problems import timestamp
from durable_operator.scaling import record
from durable_operator.scaling.decide import Decision, Memory
from durable_operator.scaling.signals import Policy, Signals
from durable_operator.scaling.startup import Startup
from durable_operator.scaling.supply import Supply
from durable_operator.scaling.usage import (
    DAY_SECONDS,
    HOUR_SECONDS,
    NO_USAGE,
    Usage,
    UsageTotals,
    usage_of,
)

_REPORT_INTERVAL_SECONDS = 30  # while the pool has pods


@dataclass(frozen=True, slots=True, kw_only=True)
class AutoscalerReport:
    status: AutoscalerStatus | None = None  # None until the pool has had a pod
    usage: Usage = field(default_factory=Usage)
    unreported: UsageTotals = NO_USAGE
    reported_at: float = 0
    pods_seen_at: float | None = None  # None if there were none when the pool was last planned

    def after(
        self, policy: Policy, signals: Signals, decision: Decision, now: float, is_outdated: bool
    ) -> "AutoscalerReport":
        """`is_outdated` has the status made again at once, even for a pool that has no pods."""
        memory = decision.memory
        pods_seen_at = now if signals.pods else None
        seconds = 0 if self.pods_seen_at is None else max(now - self.pods_seen_at, 0)
        per_pod = memory.supply.per_pod or policy.concurrency
        unreported = self.unreported.plus(usage_of(signals, seconds, per_pod, policy.max_in_flight))
        is_too_soon = signals.pods and 0 <= now - self.reported_at < _REPORT_INTERVAL_SECONDS
        if (unreported == NO_USAGE or is_too_soon) and not (is_outdated and self.status):
            return replace(self, unreported=unreported, pods_seen_at=pods_seen_at)

        usage = self.usage.plus(unreported, now)
        target = policy.target_wait
        startup = memory.supply.startup.seconds
        status = AutoscalerStatus(
            rule=memory.tuner.rule(target, startup).describe(target, startup),
            why=memory.tuner.why(target, startup),
            as_of=timestamp(now),
            last_hour=_period(usage.over(HOUR_SECONDS, now)),
            last_day=_period(usage.over(DAY_SECONDS, now)),
            learned=record.encode(memory.tuner, usage, now),
        )
        return AutoscalerReport(
            status=status, usage=usage, reported_at=now, pods_seen_at=pods_seen_at
        )


def restore_autoscaler(status: Json) -> tuple[Memory, AutoscalerReport]:
    """What an earlier leader has left in a pool's status."""
    supply = Supply(startup=Startup(average=status.get("startupSeconds"), is_stored=True))
    try:
        stored = AutoscalerStatus.model_validate(status["autoscaler"])
    except (KeyError, ValidationError):
        return Memory(supply=supply), AutoscalerReport()
    tuner, usage = record.decode(stored.learned or "")
    return Memory(supply=supply, tuner=tuner), AutoscalerReport(status=stored, usage=usage)


def _period(totals: UsageTotals) -> Period:
    return Period(
        steps=round(totals.steps),
        on_time_percent=None if totals.on_time is None else round(100 * totals.on_time, 1),
        pod_hours=round(totals.pod_seconds / HOUR_SECONDS, 3),
        work_hours=round(totals.work_seconds / HOUR_SECONDS, 3),
    )
