"""Pod annotations that steer Kubernetes and the node autoscalers away from busy pods."""

from collections.abc import Collection, Mapping, Sequence

from durable_operator.model.objects import DELETION_COST_ANNOTATION, PROTECTING_ANNOTATIONS, Pool
from durable_operator.pools.fleet import Member
from durable_operator.scaling.signals import PodState

# An idle pod stays protected for this long, or each short step would cause two writes to its pod.
_PROTECTED_IDLE_SECONDS = 30

# For each pod, the annotations to set. None removes one.
PodAnnotations = dict[str, dict[str, str | None]]


def last_busy(before: Mapping[str, float], fleet: Sequence[Member], now: float) -> dict[str, float]:
    """When each pod last had a step. It is now for one that an earlier leader protected."""
    times = {}
    for member in fleet:
        protected = PROTECTING_ANNOTATIONS.items() & member.pod.annotations.items()
        times[member.pod.name] = (
            now if member.in_flight else before.get(member.pod.name, now if protected else 0)
        )
    return times


def changes(
    pool: Pool, fleet: Sequence[Member], busy_at: Mapping[str, float], replicas: int, now: float
) -> PodAnnotations:
    """Busy pods are protected. If there are to be fewer pods, the idlest are marked to go first."""
    staying = [member for member in fleet if member.state is not PodState.DRAINING]
    idlest = sorted(
        staying,
        key=lambda member: (
            member.state is not PodState.LOST,
            member.state is PodState.WORKING,
            member.in_flight,
            busy_at[member.pod.name],
        ),
    )
    leaving = {member.pod.name for member in idlest[: max(len(staying) - replicas, 0)]}
    theirs = _set_by_user(pool)
    changed: PodAnnotations = {}
    for member in staying:
        name = member.pod.name
        protected = now - busy_at[name] < _PROTECTED_IDLE_SECONDS
        wanted: dict[str, str | None] = {
            k: v if protected else None for k, v in PROTECTING_ANNOTATIONS.items()
        }
        if leaving and replicas:
            wanted[DELETION_COST_ANNOTATION] = "-1000" if name in leaving else None
        differing = {
            annotation: value
            for annotation, value in wanted.items()
            if annotation not in theirs and member.pod.annotations.get(annotation) != value
        }
        if differing:
            changed[name] = differing
    return changed


def sets_deletion_costs(changed: PodAnnotations) -> bool:
    return any(DELETION_COST_ANNOTATION in each for each in changed.values())


def _set_by_user(pool: Pool) -> Collection[str]:
    metadata = (pool.spec.pod_template or {}).get("metadata")
    annotations = metadata.get("annotations") if isinstance(metadata, dict) else None
    return annotations if isinstance(annotations, dict) else ()
