"""A snapshot of one pool in; what should be done about it out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from durable_operator.api.pool import Adaptive, PoolSpec
from durable_operator.api.scaling import AUTO
from durable_operator.model.identity import Access
from durable_operator.model.objects import Deployment, Json, Meta, Pod, Pool, Unreadable
from durable_operator.model.problems import Event, Problem
from durable_operator.pools import annotations, counters, troubles
from durable_operator.pools.admission import Admission, Admitted, Held, Refused
from durable_operator.pools.annotations import PodAnnotations
from durable_operator.pools.counters import Totals
from durable_operator.pools.fleet import Evidence, LastBeat, Member, members
from durable_operator.pools.observation import DeadWorkers, Observation, Watch, describing, watch
from durable_operator.pools.schedules import Scheduled, scheduled
from durable_operator.pools.status import Findings, describe
from durable_operator.scaling.decide import Memory, decide
from durable_operator.scaling.signals import PodState, Policy, Signals
from durable_operator.scaling.supply import Supply
from durable_pools.queues.readings import Holder
from durable_pools.wire.durations import parse_duration
from durable_pools.wire.messages import Kind
from durable_pools.wire.names import pod_instance

_COST_WAIT = 3  # seconds for which a scale-down waits for its pods' deletion costs to be written


@dataclass(frozen=True, slots=True)
class PoolState:
    """What one plan for a pool hands to the next."""

    scaling: Memory
    totals: Totals
    poison_ms: int  # the latest poison job that has had its Event
    access: Access | None = None
    replicas: int | None = None  # as the autoscaler counts them, without stand-ins for lost pods
    busy_at: Mapping[str, float] = field(default_factory=dict)
    last_beats: Mapping[str, LastBeat] = field(default_factory=dict)
    lost: frozenset[str] = frozenset()
    shrinking_since: float | None = None

    @classmethod
    def fresh(cls, status: Json, now: float) -> "PoolState":
        """For a pool that this leader has not planned yet."""
        lost = (pod["name"] for pod in status.get("pods", ()) if pod["state"] == PodState.LOST)
        scaling = Memory(Supply(status.get("startupSeconds")))
        return cls(scaling, Totals(now), round(now * 1000), lost=frozenset(lost))


@dataclass(frozen=True, slots=True)
class Snapshot:
    now: float
    pool: Pool | Unreadable
    admission: Admission
    state: PoolState
    deployment: Deployment | None = None  # only if it is the pool's own
    pods: Sequence[Pod] = ()
    observation: Observation | None = None
    store_problem: Problem | None = None
    provisioned: bool = True  # its Secret, Deployment and Redis user are all in place


@dataclass(frozen=True, slots=True)
class Plan:
    meta: Meta
    admission: Admission
    replicas: int  # for the Deployment
    status: Json
    state: PoolState
    events: Sequence[Event] = ()
    annotations: PodAnnotations = field(default_factory=dict)
    watch: Watch | None = None
    dead: DeadWorkers | None = None
    signals: Signals | None = None
    target_wait: float | None = None
    again_at: float = math.inf  # when to plan again, though nothing else may have changed


def first_watch(snapshot: Snapshot, access: Access) -> Watch:
    """What must have been read before the pool can be planned."""
    return _watch(snapshot, access, snapshot.state.scaling, resting=True)


def plan(snapshot: Snapshot) -> Plan:
    pool, admission = snapshot.pool, snapshot.admission
    if isinstance(admission, Admitted):
        assert isinstance(pool, Pool)
        return _scale(snapshot, pool, admission)
    return _stand_still(snapshot, admission)


def _stand_still(snapshot: Snapshot, admission: Refused | Held) -> Plan:
    pool, deployment, now = snapshot.pool, snapshot.deployment, snapshot.now
    replicas = 0 if isinstance(admission, Refused) or deployment is None else deployment.replicas
    state = PoolState.fresh(pool.status, now)
    fleet = members(snapshot.pods, Evidence(now, reported_lost=state.lost))
    status, events = describe(Findings(pool, fleet, replicas, admission.problem), now)
    target = parse_duration(pool.spec.scaling.target_wait) if isinstance(pool, Pool) else None
    return Plan(pool.meta, admission, replicas, status, state, events, target_wait=target)


def _scale(snapshot: Snapshot, pool: Pool, admitted: Admitted) -> Plan:
    access, past, now = admitted.access, snapshot.state, snapshot.now
    seen, unreadable = snapshot.observation, troubles.unreadable_queue(snapshot.observation)
    if unreadable or not first_watch(snapshot, access).is_answered_by(seen):
        seen = None
    # Old pods have no heartbeats under new names, which must not look as if theirs had stopped.
    last_beats = past.last_beats if access == past.access else {}
    fleet = members(
        snapshot.pods, Evidence(now, access, admitted.template, seen, last_beats, past.lost)
    )
    lost = frozenset(member.pod.name for member in fleet if member.state is PodState.LOST)

    window = scheduled(pool.spec.scaling.schedules or (), past.scaling.supply.startup, now)
    policy, totals, queues = _policy(pool.spec, access, window), past.totals, None
    if seen:
        totals, queues = counters.count(totals, access, fleet, seen, policy.target_wait)
    deployment = snapshot.deployment
    live = deployment.replicas if deployment else 0
    signals = Signals(
        max(live - len(past.lost), (live + 1) // 2) if past.replicas is None else past.replicas,
        queues,
        counters.pod_signals(fleet, now),
        rolling=any(m.state is PodState.WORKING and not m.is_current for m in fleet),
        refused=bool(deployment and deployment.failure),
    )
    decision = decide(policy, past.scaling, signals, now)
    # Kubernetes counts a lost pod as a replica until it evicts it, so each is given a stand-in.
    replicas = decision.replicas + min(len(lost), decision.replicas)

    busy_at = annotations.last_busy(past.busy_at, fleet, now) if seen else past.busy_at
    annotate = annotations.changes(pool, fleet, busy_at, replicas, now) if seen else {}
    shrinking_since = (past.shrinking_since or now) if replicas < live else None
    # Kubernetes picks the pods to remove by their deletion costs, so those are written first.
    is_early = shrinking_since is not None and now - shrinking_since < _COST_WAIT
    if is_early and annotations.sets_deletion_costs(annotate):
        replicas = live

    problem = snapshot.store_problem or unreadable
    problem = problem or troubles.first(pool, admitted, deployment, fleet, decision, now)
    problem = problem or window.problem
    findings = Findings(
        pool,
        fleet,
        decision.replicas,
        problem,
        admitted,
        seen,
        decision,
        totals.wait_p95(),
        snapshot.provisioned,
    )
    status, events = describe(findings, now)
    if decision.replicas != signals.replicas:
        change = f"From {signals.replicas} to {decision.replicas} pods. {decision.reason}"
        grown = decision.replicas > signals.replicas
        events.append(Event("ScaledUp" if grown else "ScaledDown", change))
    events += (troubles.lost_event(name) for name in sorted(lost - past.lost))
    poisons = [p for m in fleet if m.latest for p in m.latest.poisons if p.at_ms > past.poison_ms]
    events += map(troubles.poison_event, poisons)

    state = PoolState(
        decision.memory,
        totals,
        max((poison.at_ms for poison in poisons), default=past.poison_ms),
        access,
        decision.replicas,
        busy_at,
        {member.pod.name: member.last_beat for member in fleet if member.last_beat},
        lost,
        shrinking_since,
    )
    resting = seen is not None and not (decision.replicas or fleet or _has_jobs(access, seen))
    dead = _dead_workers(snapshot.pods, fleet, seen) if seen else frozenset()
    serving = [member.pod for member in fleet if member.is_current and member.latest]
    task_queues = tuple(access.task_queues()) if dead else ()
    return Plan(
        pool.meta,
        admitted,
        replicas,
        status,
        state,
        events,
        annotate,
        describing(_watch(snapshot, access, decision.memory, resting), access, serving),
        DeadWorkers(dead, access.database, task_queues, pool.spec.worker.max_stalls)
        if dead
        else None,
        signals,
        policy.target_wait,
        again_at=window.next_at,
    )


def _watch(snapshot: Snapshot, access: Access, memory: Memory, resting: bool) -> Watch:
    assert isinstance(snapshot.pool, Pool)
    peer = parse_duration(snapshot.pool.spec.worker.peer_stall_threshold or "0s")
    return watch(access, snapshot.pods, memory.lead_time, peer, resting)


def _policy(spec: PoolSpec, access: Access, window: Scheduled) -> Policy:
    scaling = spec.scaling
    concurrency = spec.concurrency or 1
    return Policy(
        max(scaling.min_replicas, window.min_replicas),
        scaling.max_replicas,
        parse_duration(scaling.target_wait),
        None if scaling.idle_timeout == AUTO else parse_duration(scaling.idle_timeout),
        (spec.adaptive or Adaptive()).max if concurrency == "adaptive" else int(concurrency),
        spec.max_in_flight_per_pod,
        spec.suspend,
        scaling.detect_saturation,
        must_stay_awake=bool(access.workflows) and not access.layout.reads_heartbeat_keys,
        min_reason=window.reason if window.min_replicas > scaling.min_replicas else "",
    )


def _has_jobs(access: Access, seen: Observation) -> bool:
    results = access.layout.queue(Kind.RESULT)
    return any(each.depth for queue, each in seen.queues.items() if queue != results)


def _dead_workers(
    pods: Sequence[Pod], fleet: Sequence[Member], seen: Observation
) -> frozenset[Holder]:
    """The holders of jobs that started before their pod's last container ended.

    All times are from the pod's own node, and the kubelet's are rounded down to the second. So a
    worker that died in the second that it began is known only by the start of its successor.
    """
    serving_ms = {member.pod.name: member.latest.started_ms for member in fleet if member.latest}
    ended_ms = {
        pod_instance(pod.name): max(
            1000 * pod.died, 1000 * (pod.running_since or 0), serving_ms.get(pod.name, 0)
        )
        for pod in pods
        if pod.died
    }
    return frozenset(
        holder
        for reading in seen.queues.values()
        for holder in reading.holders
        if holder.started_ms < ended_ms.get(holder.instance, 0)
    )
