"""Pods that have gone silent, or whose node has: their replacements, and what to say of them.

Kubernetes counts such a pod as a replica for some minutes, until it evicts it. So the Deployment is
given one more replica for each.
"""

from collections.abc import Sequence

from durable_operator.model.problems import Problem
from durable_operator.pools.fleet import Member
from durable_operator.reasons import Reason
from durable_operator.scaling.signals import PodState

# A dead node stays Ready for most of a minute, so the first replacement may be put on it too. There
# is a bound, since a fault that silences every pod would otherwise add pods without end.
_MAX_REPLACEMENTS_PER_POD = 2
_MAX_NAMES = 3  # of pods, and of nodes, in a message


def with_replacements(replicas: int, lost: int) -> int:
    return replicas + min(lost, _MAX_REPLACEMENTS_PER_POD * replicas)


def without_replacements(replicas: int, lost: int) -> int:
    return max(replicas - lost, -(-replicas // (_MAX_REPLACEMENTS_PER_POD + 1)))


def are_all_lost(fleet: Sequence[Member], replicas: int) -> bool:
    """Whether the replacements have been lost too, and no more will be added."""
    lost = sum(member.state is PodState.LOST for member in fleet)
    return 0 < with_replacements(replicas, lost) <= lost


def problem(fleet: Sequence[Member]) -> Problem | None:
    """A node is blamed only once Kubernetes says that it is not Ready."""
    lost = [member for member in fleet if member.state is PodState.LOST]
    if stranded := [member.pod for member in lost if member.is_node_down]:
        nodes = _listed("node", [pod.node for pod in stranded])
        pods = _listed("pod", [pod.name for pod in stranded])
        return Problem(
            reason=Reason.NODE_LOST,
            message=f"The pool has lost {pods}, since Kubernetes has marked {nodes} NotReady. "
            "Other pods are added until the node is back, or its pods are evicted. "
            f"See: kubectl describe node {stranded[0].node}",
        )
    if not lost:
        return None
    nodes = _listed("node", [member.pod.node for member in lost])
    pods = _listed("pod", [member.pod.name for member in lost])
    return Problem(
        reason=Reason.POD_LOST,
        message=f"No heartbeat comes from {pods}, on {nodes}, so other pods are added. "
        f"See: kubectl describe pod {lost[0].pod.name}",
    )


def _listed(kind: str, names: Sequence[str]) -> str:
    names = sorted(set(names))
    more = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
    return f"{kind}{'s' if len(names) > 1 else ''} {', '.join(names[:_MAX_NAMES])}{more}"
