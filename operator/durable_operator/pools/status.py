"""A pool's status, and the Events that a change in its conditions calls for."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from durable_operator.api.base import Condition
from durable_operator.api.pool import Credentials, PodStatus, PoolStatus, QueueStatus
from durable_operator.api.rollout import RolloutStatus
from durable_operator.api.scaling import AutoscalerStatus
from durable_operator.model.identity import Access
from durable_operator.model.objects import Json, Pool, Unreadable
from durable_operator.model.problems import (
    ConditionMaker,
    ConditionType,
    KubernetesEvent,
    Problem,
    find_condition,
)
from durable_operator.pools import lost, records
from durable_operator.pools.admission import Admitted
from durable_operator.pools.failures import Failures
from durable_operator.pools.fleet import Member
from durable_operator.pools.flow import FlowControl
from durable_operator.pools.image_steps import image_steps
from durable_operator.pools.observation import Observation
from durable_operator.pools.rollout.status import is_under_way, rollout_conditions, rollout_events
from durable_operator.pools.served import Served
from durable_operator.reasons import Reason
from durable_operator.scaling.decide import Decision
from durable_operator.scaling.signals import PodState
from durable_pools.wire.durations import format_duration
from durable_pools.wire.messages import Kind

_MAX_LISTED_PODS = 100
_MAX_RESULT_WAIT_SECONDS = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    """All that a status is made from. The defaults are for a pool that has not been admitted."""

    pool: Pool | Unreadable
    fleet: Sequence[Member]
    candidates: Sequence[Member] = ()
    replicas: int
    problem: Problem | None  # why the pool is not Ready
    admitted: Admitted | None = None
    observation: Observation | None = None
    decision: Decision | None = None
    wait_p95: float | None = None
    provisioned: bool = False
    write_problem: Problem | None = None
    over_quota: Problem | None = None
    wake_with_problem: Problem | None = None
    failures: Failures = field(default_factory=Failures)
    revision: str | None = None
    served: Served = field(default_factory=Served)
    rollout: RolloutStatus | None = None
    flow: FlowControl = field(default_factory=FlowControl)
    autoscaler: AutoscalerStatus | None = None

    @property
    def access(self) -> Access | None:
        return self.admitted.access if self.admitted else None

    def count(self, state: PodState) -> int:
        return sum(member.state is state for member in self.fleet)


def describe(findings: Findings, now: float) -> tuple[Json, list[KubernetesEvent]]:
    pool = findings.pool
    maker = ConditionMaker(status=pool.status, generation=pool.meta.generation, now=now)
    ready = _ready(findings, maker)
    limited = _scaling_limited(findings, maker)
    behind = _engine_behind(findings, maker)
    hour = records.last_failure_hour(pool.status, [*findings.fleet, *findings.candidates], now)
    failing = _steps_failing(findings, hour, maker)
    occasional = _while_they_hold(findings, maker)
    conditions = [ready, limited, behind, failing, *occasional]
    conditions += rollout_conditions(findings.rollout, maker)
    # The conditions that need attention, the most pressing first.
    alarms = [ready] if ready.status == "False" else []
    alarms += [each for each in (failing, *occasional, limited, behind) if each.status == "True"]

    events = _events(findings, maker, ready, alarms)
    credentials = Credentials.model_validate(pool.status.get("credentials", {}))
    rotate = pool.rotate if isinstance(pool, Pool) and findings.admitted else None
    if rotate and rotate != credentials.requested:
        credentials = Credentials(generation=credentials.generation + 1, requested=rotate)
        message = "The old password works until the last pod with it is gone."
        events.append(KubernetesEvent(reason=Reason.ROTATING, message=message))

    queues, oldest = _queues(findings)
    working = findings.count(PodState.WORKING)
    is_read = findings.observation is not None
    decision = findings.decision
    startup = (
        decision.memory.supply.startup.average if decision else pool.status.get("startupSeconds")
    )
    listed_pods = (*findings.candidates, *findings.fleet)[:_MAX_LISTED_PODS]
    status = PoolStatus(
        observed_generation=pool.meta.generation,
        conditions=conditions,
        reason=alarms[0].reason if alarms else ready.reason,
        replicas=findings.replicas,
        ready_replicas=working,
        draining_replicas=findings.count(PodState.DRAINING),
        ready=f"{working}/{findings.replicas}",
        waiting=sum(queue.waiting or 0 for queue in queues) if is_read else None,
        active=sum(queue.active or 0 for queue in queues) if is_read else None,
        oldest=format_duration(round(oldest)) if is_read else None,
        observed_wait=(
            pool.status.get("observedWait")
            if findings.wait_p95 is None
            else format_duration(findings.wait_p95)
        ),
        scaling_reason=decision.why if decision else None,
        autoscaler=findings.autoscaler,
        startup_seconds=None if startup is None else round(startup, 1),
        queues=queues or None,
        image_steps=image_steps((*findings.candidates, *findings.fleet), pool.status),
        limits=findings.flow.to_status(findings.observation) or None,
        pods=[_pod(member) for member in listed_pods] or None,
        credentials=credentials if credentials.generation else None,
        revision=findings.revision,
        served_releases=list(findings.served.releases.values()) or None,
        rollout=findings.rollout,
        last_failure_hour=hour,
        usual_failures=findings.failures.usual() or None,
    )
    return status.to_manifest(), events


def _events(
    findings: Findings, maker: ConditionMaker, ready: Condition, alarms: Sequence[Condition]
) -> list[KubernetesEvent]:
    before = maker.status
    # An Event outlasts the pods, and so has no command for their logs.
    lasting = {"Ready": findings.problem.message} if findings.problem else {}
    events = [
        KubernetesEvent(
            reason=alarm.reason,
            message=lasting.get(alarm.type, alarm.message),
            warning=alarm.reason is not Reason.SUSPENDED,
        )
        for alarm in alarms
        if maker.has_new_reason(alarm)
    ]
    if ready.status == "True" and find_condition(before, "Ready").get("status") != "True":
        events.append(KubernetesEvent(reason=Reason.READY, message=ready.message))
    events += rollout_events(findings.rollout, before.get("rollout", {}))
    advice = findings.admitted.advice if findings.admitted else None
    if advice and before.get("observedGeneration") != maker.generation:
        events.append(KubernetesEvent(reason=Reason.LIKELY_MISTAKE, message=advice, warning=True))
    return events


def _ready(findings: Findings, maker: ConditionMaker) -> Condition:
    if findings.problem:
        return maker.make("Ready", False, findings.problem.reason, findings.problem.full_message)
    assert isinstance(findings.pool, Pool)
    # A suspended pool is as it should be, though its rollout cannot go on until it is resumed.
    if (rollout := findings.rollout) and is_under_way(rollout) and not findings.pool.spec.suspend:
        return maker.make("Ready", None, Reason(rollout.phase), rollout.message)
    assert findings.admitted is not None
    working = [member for member in findings.fleet if member.state is PodState.WORKING]
    needed = min(findings.replicas, max(findings.pool.spec.scaling.min_replicas, 1))
    is_working = findings.provisioned and sum(member.is_current for member in working) >= needed
    # A spec that has been Ready stays so while the pool wakes from zero and has no working pod.
    before = find_condition(maker.status, "Ready")
    was_ready = before.get("status") == "True" and before["observedGeneration"] == maker.generation
    is_ready = is_working or was_ready
    if not is_ready:
        reason, message = Reason.STARTING, "The pool's pods and login are being set up."
    elif not findings.replicas:
        reason, message = Reason.IDLE, "At rest, with no pods."
    elif not working:
        reason, message = Reason.WAKING, "Pods are starting."
    else:
        reason, message = Reason.SERVING, "Pods are taking work."
    if findings.admitted.advice:
        message = f"{message} {findings.admitted.advice}"
    return maker.make("Ready", True if is_ready else None, reason, message)


def _steps_failing(findings: Findings, hour: str | None, maker: ConditionMaker) -> Condition:
    hint = records.where_to_look(findings.pool.meta.key.name, hour, findings.fleet, maker.now)
    if alarm := findings.failures.alarm(hint, maker.now):
        return maker.make("StepsFailing", True, Reason.STEPS_FAILING, alarm)
    message = "No step fails more often than usual."
    return maker.make("StepsFailing", False, Reason.AS_USUAL, message)


def _while_they_hold(findings: Findings, maker: ConditionMaker) -> list[Condition]:
    """These conditions are present only while they hold."""
    problems: dict[ConditionType, Problem | None] = {
        "OverQuota": findings.over_quota,
        "PodsLost": lost.problem([*findings.fleet, *findings.candidates]),
        "WritesFailing": findings.write_problem,
        "LimitsIgnored": findings.flow.ignored,
        "WakeWithIgnored": findings.wake_with_problem,
    }
    return [maker.make(kind, True, x.reason, x.message) for kind, x in problems.items() if x]


def _scaling_limited(findings: Findings, maker: ConditionMaker) -> Condition:
    constraint = findings.decision.constraint if findings.decision else None
    waiting = next((each.problem for each in findings.fleet if each.waits_for_node), None)
    if constraint and not (waiting and constraint.reason is Reason.STARTUP_EXCEEDS_TARGET):
        return maker.make("ScalingLimited", True, constraint.reason, constraint.message)
    if waiting:
        return maker.make("ScalingLimited", True, Reason.WAITING_FOR_NODES, waiting.message)
    message = "Nothing is holding the pool back."
    return maker.make("ScalingLimited", False, Reason.WITHIN_LIMITS, message)


def _engine_behind(findings: Findings, maker: ConditionMaker) -> Condition:
    access = findings.access
    observation = findings.observation
    if access and observation:
        results = access.layout.queue(Kind.RESULT)
        if observation.oldest_wait(results) > _MAX_RESULT_WAIT_SECONDS:
            message = (
                f"The engine is the bottleneck: results wait over {_MAX_RESULT_WAIT_SECONDS}s for "
                "it, and more pods would not help. Check that it is running, and raise its "
                "resultConcurrency."
            )
            return maker.make("EngineBehind", True, Reason.RESULTS_PILING_UP, message)
    return maker.make("EngineBehind", False, Reason.KEEPING_UP, "Results are not piling up.")


def _queues(findings: Findings) -> tuple[list[QueueStatus], float]:
    """The status of each queue, and how long the oldest job in any of them has waited."""
    if (access := findings.access) is None:
        return [], 0
    queues = []
    oldest = 0.0
    for name, groups in access.groups_by_name.items():
        for group in groups:
            counts: Json = {"batch_size": findings.flow.batch_sizes.get(name)}
            if findings.observation:
                queue = access.layout.task_queue(group)
                each = findings.observation.queues[queue]
                counts |= {"waiting": each.waiting, "active": each.active, "delayed": each.delayed}
                counts["paused"] = each.paused or None
                oldest = max(oldest, findings.observation.oldest_wait(queue))
            queues.append(QueueStatus(name=name, key=access.layout.waiting_key(group), **counts))
    return queues, oldest


def _pod(member: Member) -> PodStatus:
    heartbeat = member.latest
    return PodStatus(
        name=member.pod.name,
        node=member.pod.node or None,
        state=member.state,
        in_flight=member.in_flight if heartbeat else None,
        limit=heartbeat.concurrency if heartbeat else None,
        memory_mib=heartbeat.rss_bytes // 2**20 if heartbeat and heartbeat.rss_bytes else None,
    )
