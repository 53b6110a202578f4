"""Annotations that steer Kubernetes and the node autoscalers away from busy pods."""

from collections.abc import Mapping, Sequence

from durable_operator.plan.fleet import Member
from durable_operator.plan.objects import Pool
from durable_operator.scaling.signals import PodState

_COST = "controller.kubernetes.io/pod-deletion-cost"
_PROTECTION = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
_LINGER = 30  # seconds for which a pod stays protected, so that short steps cause no writes

Marks = dict[str, dict[str, str | None]]  # for each pod, the annotations to set or remove


def last_busy(before: Mapping[str, float], fleet: Sequence[Member], now: float) -> dict[str, float]:
    times = {}
    for member in fleet:
        marked = _PROTECTION.items() & member.pod.annotations.items()
        times[member.pod.name] = (
            now if member.in_flight else before.get(member.pod.name, now if marked else 0)
        )
    return times


def marks(
    pool: Pool, fleet: Sequence[Member], busy_at: Mapping[str, float], replicas: int, now: float
) -> Marks:
    staying = [member for member in fleet if member.state is not PodState.DRAINING]
    idlest = sorted(
        staying, key=lambda m: (m.state is PodState.WORKING, m.in_flight, busy_at[m.pod.name])
    )
    leaving = {member.pod.name for member in idlest[: max(len(staying) - replicas, 0)]}
    theirs = ((pool.spec.pod_template or {}).get("metadata") or {}).get("annotations") or {}
    changes: Marks = {}
    for member in staying:
        name = member.pod.name
        protected = now - busy_at[name] < _LINGER
        wanted: dict[str, str | None] = {
            k: v if protected else None for k, v in _PROTECTION.items()
        }
        if leaving and replicas:
            wanted[_COST] = "-1000" if name in leaving else None
        differing = {
            annotation: value
            for annotation, value in wanted.items()
            if annotation not in theirs and member.pod.annotations.get(annotation) != value
        }
        if differing:
            changes[name] = differing
    return changes
