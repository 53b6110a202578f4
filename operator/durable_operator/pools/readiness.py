"""What keeps an admitted pool from being Ready."""

from collections.abc import Sequence

from durable_operator.model.diagnosis import creation_problem
from durable_operator.model.objects import Deployment, Pool
from durable_operator.model.problems import Problem
from durable_operator.pools import lost
from durable_operator.pools.admission import Admitted
from durable_operator.pools.fleet import Member
from durable_operator.pools.observation import Observation
from durable_operator.reasons import Reason
from durable_operator.scaling.decide import Decision
from durable_operator.scaling.signals import PodState

_QUOTA_DELAY_SECONDS = 15  # in which a quota should notice that a pod has gone


def first_problem(
    pool: Pool,
    admitted: Admitted,
    deployment: Deployment | None,
    fleet: Sequence[Member],
    decision: Decision,
    excused_until: float,
    now: float,
) -> Problem | None:
    """Of all that is wrong with the pool's template and pods, the one to fix first."""
    if isinstance(admitted.deployment, Problem):
        return admitted.deployment
    problem = problem_of_pods(deployment if decision.replicas else None, fleet)
    if problem and problem.reason is Reason.QUOTA_EXCEEDED and now < excused_until:
        problem = problem_of_pods(None, fleet)
    if problem:
        return problem
    if lost.are_all_lost(fleet, decision.replicas):
        return lost.problem(fleet)
    if decision.not_consuming:
        return Problem(
            reason=Reason.NOT_CONSUMING,
            message="Jobs are waiting, but the pods are idle and take none. Look for a rate limit "
            "or a broker's error on the queue.",
            logs_command=f"kubectl logs deployment/{pool.meta.key.name}",
        )
    return None


def quota_excused_until(
    before: float, pool: Pool, deployment: Deployment | None, fleet: Sequence[Member], now: float
) -> float:
    """Until when a quota's refusal is not reported, because an old release's pod is making room.

    Kubernetes asks for a new pod while the one that it replaces still counts against the quota.
    Its retries back off: after 100 s of refusals, the next try may be 100 s away.
    """
    if pool.status.get("reason") == Reason.QUOTA_EXCEEDED:
        return 0
    old = (member for member in fleet if member.pod.candidate or not member.is_current)
    if not any(member.state is PodState.DRAINING for member in old):
        return before
    failed_at = deployment.failed_at if deployment and deployment.failure else None
    refused_for = now - (failed_at or now)
    return now + _QUOTA_DELAY_SECONDS + refused_for


def problem_of_pods(deployment: Deployment | None, fleet: Sequence[Member]) -> Problem | None:
    """Why one Deployment's pods cannot be made, or do not start to work."""
    if deployment and deployment.failure:
        return creation_problem(deployment.failure)
    current = [member for member in fleet if member.is_current]
    none_works = not any(member.state is PodState.WORKING for member in current)
    for member in current:
        if member.state is PodState.STUCK or (member.waits_for_node and none_works):
            return member.problem
    return None


def unreadable_queue(observation: Observation | None) -> Problem | None:
    for queue, reading in observation.queues.items() if observation else ():
        if reading.error:
            return Problem(
                reason=Reason.BROKER_UNREACHABLE,
                message=f"The keys {queue}* cannot be read: {reading.error}. Remove whatever else "
                "is stored there, or let the operator's login read them.",
            )
    return None
