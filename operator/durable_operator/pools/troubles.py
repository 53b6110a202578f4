"""What keeps a pool that is being scaled from being Ready, and the warnings about its pods."""

from collections.abc import Sequence

from durable_operator.model.diagnosis import creation_problem
from durable_operator.model.objects import Deployment, Pool
from durable_operator.model.problems import Event, Problem
from durable_operator.pools.admission import Admitted
from durable_operator.pools.fleet import Member
from durable_operator.pools.observation import Observation
from durable_operator.scaling.decide import Decision
from durable_operator.scaling.signals import PodState
from durable_pools.wire.durations import parse_duration
from durable_pools.wire.status import Poison

_LEAST_START = 120  # seconds allowed for a first container to start, whatever startupTimeout is
_QUOTA_LAG = 15  # seconds in which a quota should notice that a pod has gone


def first(
    pool: Pool,
    admitted: Admitted,
    deployment: Deployment | None,
    fleet: Sequence[Member],
    decision: Decision,
    room_by: float,
    now: float,
) -> Problem | None:
    """Of all that is wrong, the one to mend first."""
    if isinstance(admitted.deployment, Problem):
        return admitted.deployment
    problem = of_pods(pool, deployment if decision.replicas else None, fleet, now)
    if problem and problem.reason == "QuotaExceeded" and now < room_by:
        problem = of_pods(pool, None, fleet, now)
    if problem:
        return problem
    if decision.not_consuming:
        return Problem(
            "NotConsuming",
            "Jobs are waiting, but the pods are idle and take none. Look for a rate limit or a "
            f"broker's error on the queue: kubectl logs deployment/{pool.meta.key.name}",
        )
    return None


def room_expected_by(
    before: float, pool: Pool, deployment: Deployment | None, fleet: Sequence[Member], now: float
) -> float:
    """Until when a quota's refusal is no trouble, since an old release's pod is making room.

    Kubernetes asks for a new pod while the one that it replaces still counts against the quota. Its
    retries back off, so the next may come only after as long again as it has been refused.
    """
    if pool.status.get("reason") == "QuotaExceeded":
        return 0
    old = (member for member in fleet if member.pod.candidate or not member.is_current)
    if not any(member.state is PodState.DRAINING for member in old):
        return before
    failed_at = deployment.failed_at if deployment and deployment.failure else None
    return now + _QUOTA_LAG + (now - (failed_at or now))


def of_pods(
    pool: Pool, deployment: Deployment | None, fleet: Sequence[Member], now: float
) -> Problem | None:
    """Why one Deployment's pods cannot be made, or do not come to work."""
    if deployment and deployment.failure:
        return creation_problem(deployment.failure)
    current = [member for member in fleet if member.is_current]
    none_works = not any(member.state is PodState.WORKING for member in current)
    allowed = max(parse_duration(pool.spec.worker.startup_timeout), _LEAST_START)
    for member in current:
        if member.state is PodState.STUCK or (member.waits_for_node and none_works):
            return member.trouble
        since = member.pod.unstarted_since
        if member.state is PodState.STARTING and since and now - since > allowed:
            return Problem(
                "NotStarting",
                f"Pod {member.pod.name} has had a node for over {allowed:g}s, and none of its "
                "containers has started. Look for a missing volume or a failed sandbox: kubectl "
                f"describe pod {member.pod.name}. If its image is only slow to pull, raise "
                "spec.worker.startupTimeout.",
            )
    return None


def unreadable_queue(seen: Observation | None) -> Problem | None:
    for queue, reading in seen.queues.items() if seen else ():
        if reading.error:
            return Problem(
                "BrokerUnreachable",
                f"The keys {queue}* cannot be read: {reading.error}. Remove whatever else is "
                "stored there, or let the operator's login read them.",
            )
    return None


def lost_event(pod: str) -> Event:
    message = (
        f"The heartbeat of pod {pod} has stopped, so another pod stands in for it. Check its "
        f"node: kubectl describe pod {pod}"
    )
    return Event("PodLost", message, warning=True)


def poison_event(poison: Poison) -> Event:
    message = f"Step {poison.step} of run {poison.run_id} was given up on: {poison.reason}."
    return Event("PoisonJob", message, warning=True)
