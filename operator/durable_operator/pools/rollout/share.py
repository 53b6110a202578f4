"""How many steps, and how many pods, a candidate may have."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from durable_operator.api.rollout import RolloutSpec
from durable_operator.pools.rollout.evidence import Evidence

# A candidate may have this many steps running, and one more for each that it has ended. So the
# steps that a bad one has taken can at most double between two readings, however busy the pool is.
_FIRST_STEPS = 10
_DEFAULT_SURGE = "25%"


def fraction(rollout: RolloutSpec) -> float:
    return int(rollout.share.removesuffix("%")) / 100


def credit(evidence: Evidence | None, share: float) -> int:
    """How many more steps of one name the candidate may take now."""
    if evidence is None:
        return 1
    room = _FIRST_STEPS + evidence.totals.candidate.steps - evidence.running
    return max(min(_due(evidence, share) - _taken(evidence), room), 0)


def is_behind(evidence: Evidence, share: float) -> bool:
    """Whether the candidate is leaving much of its share untaken."""
    return credit(evidence, share) > max(5, _due(evidence, share) / 10)


def _due(evidence: Evidence, share: float) -> int:
    """With a share of 10%, the candidate is due one step for every nine of the stable release's."""
    stable = evidence.totals.stable.steps + evidence.stable_running
    return math.floor(stable * share / (1 - share)) + 1


def _taken(evidence: Evidence) -> int:
    return evidence.totals.candidate.steps + evidence.running


def spread(count: int, workers: int) -> Sequence[int]:
    """Evenly, with any remainder to the first."""
    return [count // workers + (n < count % workers) for n in range(workers)]


@dataclass(frozen=True, slots=True, kw_only=True)
class PodCounts:
    stable: int
    candidate: int


def divide_pods(
    rollout: RolloutSpec, wanted: PodCounts, max_replicas: int, lacks_room: bool
) -> PodCounts:
    """What each release gets of the pods that it wants, within maxSurge and maxUnavailable.

    The cluster is assumed to have room for maxReplicas pods, until a candidate's pod finds no node
    or quota. That sets `lacks_room`, and stable pods then give up their places.
    """
    base = max(wanted.stable, 1)
    surge_field = _DEFAULT_SURGE if rollout.max_surge is None else rollout.max_surge
    surge = math.ceil(_number_of_pods(surge_field, base))
    unavailable = math.floor(_number_of_pods(rollout.max_unavailable or 0, base))
    unavailable = unavailable or int(not surge)  # as in a Deployment, or nothing could start
    ceiling = base if lacks_room and unavailable else max_replicas + surge
    candidate = min(wanted.candidate, max(ceiling - wanted.stable, 0) + unavailable, ceiling)
    if wanted.stable > 1:  # there must be a stable pod to compare with
        candidate = min(candidate, max(ceiling - 1, 1))
    return PodCounts(stable=min(wanted.stable, ceiling - candidate), candidate=candidate)


def _number_of_pods(field: int | str, base: int) -> float:
    return field if isinstance(field, int) else base * int(field.removesuffix("%")) / 100
