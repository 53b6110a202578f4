"""A pool's status, and the Events that a change in it calls for."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from durable_operator.api.base import Condition
from durable_operator.api.pool import Credentials, PodStatus, PoolStatus, QueueStatus
from durable_operator.api.rollout import RolloutStatus
from durable_operator.api.scaling import AutoscalerStatus
from durable_operator.model.identity import Access
from durable_operator.model.objects import Json, Pool, Unreadable
from durable_operator.model.problems import Conditions, Event, Problem, find
from durable_operator.pools.admission import Admitted
from durable_operator.pools.failures import Failures
from durable_operator.pools.fleet import Member
from durable_operator.pools.flow import Flow
from durable_operator.pools.observation import Observation, tokens_by_name
from durable_operator.pools.rollout import plan as rollouts
from durable_operator.scaling.decide import Decision
from durable_operator.scaling.signals import PodState
from durable_pools.wire.durations import format_duration
from durable_pools.wire.messages import Kind

_MAX_PODS = 100
_ENGINE_LAG = 10  # seconds for which a result may wait


@dataclass(frozen=True, slots=True)
class Findings:
    pool: Pool | Unreadable
    fleet: Sequence[Member]
    replicas: int
    problem: Problem | None
    admitted: Admitted | None = None
    seen: Observation | None = None
    decision: Decision | None = None
    wait_p95: float | None = None
    provisioned: bool = False
    failures: Failures = field(default_factory=Failures)
    rollout: RolloutStatus | None = None
    candidates: Sequence[Member] = ()
    flow: Flow = field(default_factory=Flow)
    autoscaler: AutoscalerStatus | None = None

    @property
    def access(self) -> Access | None:
        return self.admitted.access if self.admitted else None

    def count(self, state: PodState) -> int:
        return sum(member.state is state for member in self.fleet)


def describe(findings: Findings, now: float) -> tuple[Json, list[Event]]:
    pool, decision = findings.pool, findings.decision
    maker = Conditions(pool.status, pool.meta.generation, now)
    ready, limited, behind = (build(findings, maker) for build in (_ready, _limited, _behind))
    failing = _failing(findings, maker)
    ignored = findings.flow.ignored
    rare = [maker.make("LimitsIgnored", True, ignored.reason, ignored.message)] if ignored else []
    alarms = [ready] if ready.status == "False" else []
    alarms += [each for each in (failing, *rare, limited, behind) if each.status == "True"]
    events = [
        Event(c.reason, c.message, c.reason != "Suspended") for c in alarms if maker.is_news(c)
    ]
    if ready.status == "True" and find(pool.status, "Ready").get("status") != "True":
        events.append(Event("Ready", ready.message))
    events += rollouts.events(findings.rollout, pool.status.get("rollout", {}))
    advice = findings.admitted.advice if findings.admitted else None
    if advice and pool.status.get("observedGeneration") != pool.meta.generation:
        events.append(Event("LikelyMistake", advice, warning=True))

    credentials = Credentials.model_validate(pool.status.get("credentials", {}))
    rotate = pool.rotate if isinstance(pool, Pool) and findings.admitted else None
    if rotate and rotate != credentials.requested:
        credentials = Credentials(generation=credentials.generation + 1, requested=rotate)
        events.append(
            Event("Rotating", "The old password works until the last pod with it is gone.")
        )

    queues, oldest = _queues(findings)
    working, known = findings.count(PodState.WORKING), findings.seen is not None
    startup = decision.memory.supply.startup if decision else None
    rare += rollouts.conditions(findings.rollout, maker)
    status = PoolStatus(
        observed_generation=pool.meta.generation,
        conditions=[ready, limited, behind, failing, *rare],
        reason=(*alarms, ready)[0].reason,
        replicas=findings.replicas,
        ready_replicas=working,
        draining_replicas=findings.count(PodState.DRAINING),
        ready=f"{working}/{findings.replicas}",
        waiting=sum(queue.waiting or 0 for queue in queues) if known else None,
        active=sum(queue.active or 0 for queue in queues) if known else None,
        oldest=format_duration(round(oldest)) if known else None,
        observed_wait=(
            pool.status.get("observedWait")
            if findings.wait_p95 is None
            else format_duration(findings.wait_p95)
        ),
        scaling_reason=decision.reason if decision else None,
        autoscaler=findings.autoscaler,
        startup_seconds=pool.status.get("startupSeconds") if startup is None else round(startup, 1),
        queues=queues or None,
        limits=findings.flow.to_status(findings.seen) or None,
        pods=[_pod(member) for member in (*findings.candidates, *findings.fleet)[:_MAX_PODS]]
        or None,
        credentials=credentials if credentials.generation else None,
        rollout=findings.rollout,
        usual_failures=findings.failures.usual() or None,
    )
    return status.to_manifest(), events


def _ready(findings: Findings, maker: Conditions) -> Condition:
    if findings.problem:
        return maker.make("Ready", False, findings.problem.reason, findings.problem.message)
    if (rollout := findings.rollout) and rollout.phase != "Complete":
        return maker.make("Ready", None, rollout.phase, rollout.message)
    assert isinstance(findings.pool, Pool)
    assert findings.admitted is not None
    working = [member for member in findings.fleet if member.state is PodState.WORKING]
    needed = min(findings.replicas, max(findings.pool.spec.scaling.min_replicas, 1))
    proven = findings.provisioned and sum(member.is_current for member in working) >= needed
    # Once a spec has been seen to work, waking from zero is no reason to doubt it.
    before = find(maker.status, "Ready")
    trusted = (before.get("status"), before.get("observedGeneration")) == ("True", maker.generation)
    if not (proven or trusted):
        reason, message = "Starting", "The pool's pods and login are being set up."
    elif not findings.replicas:
        reason, message = "Idle", "At rest, with no pods."
    elif not working:
        reason, message = "Waking", "Pods are starting."
    else:
        reason, message = "Serving", "Pods are taking work."
    message = " ".join(filter(None, (message, findings.admitted.advice)))
    return maker.make("Ready", proven or trusted or None, reason, message)


def _failing(findings: Findings, maker: Conditions) -> Condition:
    if alarm := findings.failures.alarm(maker.now):
        logs = f"kubectl logs deployment/{findings.pool.meta.key.name}"
        return maker.make("StepsFailing", True, "StepsFailing", f"{alarm} See: {logs}")
    return maker.make("StepsFailing", False, "AsUsual", "No step fails more often than usual.")


def _limited(findings: Findings, maker: Conditions) -> Condition:
    if findings.decision and findings.decision.limited:
        return maker.make("ScalingLimited", True, *findings.decision.limited)
    if waiting := next((each.trouble for each in findings.fleet if each.waits_for_node), None):
        return maker.make("ScalingLimited", True, "WaitingForNodes", waiting.message)
    return maker.make("ScalingLimited", False, "WithinLimits", "Nothing is holding the pool back.")


def _behind(findings: Findings, maker: Conditions) -> Condition:
    access, seen = findings.access, findings.seen
    results = seen.queues.get(access.layout.queue(Kind.RESULT)) if access and seen else None
    if seen and results and results.oldest_ms and seen.at - results.oldest_ms / 1000 > _ENGINE_LAG:
        return maker.make(
            "EngineBehind",
            True,
            "ResultsPilingUp",
            f"The engine is the bottleneck: results wait over {_ENGINE_LAG}s for it, and more "
            "pods would not help. Check that it is running, and raise its resultConcurrency.",
        )
    return maker.make("EngineBehind", False, "KeepingUp", "Results are not piling up.")


def _queues(findings: Findings) -> tuple[list[QueueStatus], float]:
    """The status of each queue, and how long the oldest job in any of them has waited."""
    access, seen = findings.access, findings.seen
    queues, oldest = [], 0.0
    for name, tokens in tokens_by_name(access).items() if access else ():
        assert access is not None
        for token in tokens:
            counts: Json = {"batch_size": findings.flow.batch_sizes.get(name)}
            if seen:
                each = seen.queues[access.layout.task_queue(token)]
                counts |= {"waiting": each.waiting, "active": each.active, "delayed": each.delayed}
                counts["paused"] = each.paused or None
                oldest = max(oldest, seen.at - each.oldest_ms / 1000 if each.oldest_ms else 0)
            queues.append(QueueStatus(name=name, key=access.layout.waiting_key(token), **counts))
    return queues, oldest


def _pod(member: Member) -> PodStatus:
    beat = member.latest
    return PodStatus(
        name=member.pod.name,
        state=member.state,
        in_flight=member.in_flight if beat else None,
        limit=beat.limit if beat else None,
        memory_mib=beat.rss_bytes // 2**20 if beat and beat.rss_bytes else None,
    )
