"""What a pool's pods can take, and how long a new one needs to start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from durable_operator.scaling.signals import PodSignals, PodState, Policy

_STARTUP = 5  # seconds, until one has been measured
_LEVELLED = 6  # seconds for which a full pod's limit has not risen
_FULL = 0.8


class _Climb(NamedTuple):
    limit: int
    since: float
    speed: float | None  # slots a second, in its last rise


@dataclass(frozen=True, slots=True)
class Supply:
    startup: float | None = None
    starting: frozenset[str] = frozenset()
    climbs: Mapping[str, _Climb] = field(default_factory=dict)
    per_pod: float | None = None  # slots for each step name; None while no pod is working

    def after(self, policy: Policy, pods: Sequence[PodSignals], now: float) -> "Supply":
        startup, climbs, limits = self.startup, {}, []
        for pod in pods:
            if pod.state is not PodState.WORKING:
                continue
            if pod.name in self.starting:
                startup = pod.age if startup is None else startup + (pod.age - startup) / 4
            if pod.limit and pod.max_limit:
                climbs[pod.name] = climb = _climb(self.climbs.get(pod.name), pod, now)
                limits.append(_reach(pod, climb, policy.target_wait + (startup or _STARTUP), now))
            elif pod.limit:
                limits.append(pod.limit)
        starting = frozenset(pod.name for pod in pods if pod.state is PodState.STARTING)
        return Supply(startup, starting, climbs, fmean(limits) if limits else None)

    def start_time(self, pods: Sequence[PodSignals]) -> float:
        if self.startup is not None:
            return self.startup
        return max([_STARTUP, *(pod.age for pod in pods if pod.state is PodState.STARTING)])


def _climb(before: _Climb | None, pod: PodSignals, now: float) -> _Climb:
    assert pod.limit is not None
    if before is None or pod.in_flight < _FULL * min(pod.limit, before.limit):
        return _Climb(pod.limit, now, None)  # it has had no cause to climb
    if pod.limit == before.limit:
        return before
    return _Climb(pod.limit, now, max(pod.limit - before.limit, 0) / max(now - before.since, 1))


def _reach(pod: PodSignals, climb: _Climb, within: float, now: float) -> float:
    """An adaptive limit starts low. It counts for what it will be before a new pod could help."""
    assert pod.max_limit is not None
    if pod.brake or now - climb.since > _LEVELLED:
        return climb.limit
    if climb.speed is None:
        return pod.max_limit
    return min(climb.limit + climb.speed * within, pod.max_limit)
