"""How many slots a pool's pods have, and how soon a new pod adds to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from durable_operator.scaling.signals import PodSignals, PodState, Policy
from durable_operator.scaling.startup import Startup

# A full pod whose adaptive concurrency has not risen for this long is taken to be at its peak.
_LEVEL_AFTER_SECONDS = 6
_FULL_FRACTION = 0.8  # of a pod's slots


@dataclass(frozen=True, slots=True, kw_only=True)
class _Growth:
    """How one pod's adaptive concurrency is rising."""

    slots: int
    since: float
    slots_per_second: float | None = None  # in its last rise; None if it has not been full


@dataclass(frozen=True, slots=True, kw_only=True)
class Supply:
    startup: Startup = field(default_factory=Startup)
    growth: Mapping[str, _Growth] = field(default_factory=dict)  # by pod
    per_pod: float | None = None  # slots for each step name; None while no pod is working

    def after(self, policy: Policy, pods: Sequence[PodSignals], now: float) -> "Supply":
        startup = self.startup.after(pods, policy.longest_start)
        growth = {}
        slots = []
        for pod in pods:
            if pod.state is not PodState.WORKING:
                continue
            if pod.slots and pod.max_slots:
                growth[pod.name] = _growth_after(self.growth.get(pod.name), pod, now)
                horizon = policy.target_wait + startup.seconds
                slots.append(_expected_slots(pod, growth[pod.name], horizon, now))
            elif pod.slots:
                slots.append(pod.slots)
        return Supply(
            startup=startup,
            growth=growth,
            per_pod=fmean(slots) if slots else None,
        )


def _growth_after(before: _Growth | None, pod: PodSignals, now: float) -> _Growth:
    assert pod.slots is not None
    if before is None or pod.in_flight < _FULL_FRACTION * min(pod.slots, before.slots):
        # Concurrency rises only in a full pod, so this one has not shown how fast it can.
        return _Growth(slots=pod.slots, since=now)
    if pod.slots == before.slots:
        return before
    speed = max(pod.slots - before.slots, 0) / max(now - before.since, 1)
    return _Growth(slots=pod.slots, since=now, slots_per_second=speed)


def _expected_slots(pod: PodSignals, growth: _Growth, horizon: float, now: float) -> float:
    """The slots that an adaptive pod will have in `horizon` seconds.

    Adaptive concurrency starts low. If pods were counted at their present slots, the pool would
    add pods that are no longer needed by the time that they have started.
    """
    assert pod.max_slots is not None
    if pod.brake or now - growth.since > _LEVEL_AFTER_SECONDS:
        return growth.slots
    if growth.slots_per_second is None:
        return pod.max_slots
    return min(growth.slots + growth.slots_per_second * horizon, pod.max_slots)
