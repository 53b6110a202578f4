"""A snapshot of one pool in; what should be done about it out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from durable_operator.api.pool import Adaptive, PoolSpec
from durable_operator.api.scaling import AUTO
from durable_operator.model.identity import Access
from durable_operator.model.objects import Deployment, Json, Meta, Pod, Pool, Unreadable
from durable_operator.model.problems import Event, Problem
from durable_operator.pools import annotations, counters, outcomes, release, troubles
from durable_operator.pools.admission import Admission, Admitted, Held, Refused
from durable_operator.pools.annotations import PodAnnotations
from durable_operator.pools.autoscaler_report import Report, recall
from durable_operator.pools.counters import Totals
from durable_operator.pools.failures import Failures
from durable_operator.pools.fleet import Evidence, LastBeat, Member, dead_workers, members
from durable_operator.pools.flow import Flow, overrides
from durable_operator.pools.observation import (
    DeadWorkers,
    Direction,
    Observation,
    Watch,
    describing,
    watch,
)
from durable_operator.pools.rollout.candidate import Candidate
from durable_operator.pools.rollout.phases import RolloutState, Situation
from durable_operator.pools.rollout.plan import RolloutPlan, plan_rollout, rolled_back
from durable_operator.pools.schedules import Scheduled, scheduled
from durable_operator.pools.status import Findings, describe
from durable_operator.scaling.decide import Memory, decide
from durable_operator.scaling.signals import PodState, Policy, Signals
from durable_pools.queues.readings import LimitQuery
from durable_pools.wire.directives import Directives
from durable_pools.wire.durations import parse_duration
from durable_pools.wire.messages import Kind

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
    failures: Failures = field(default_factory=Failures)
    rollout: RolloutState = field(default_factory=RolloutState)
    flow: Flow = field(default_factory=Flow)
    report: Report = field(default_factory=Report)
    room_by: float = 0  # see troubles.room_expected_by

    @classmethod
    def fresh(cls, status: Json, now: float) -> "PoolState":
        """For a pool that this leader has not planned yet."""
        lost = (pod["name"] for pod in status.get("pods", ()) if pod["state"] == PodState.LOST)
        scaling, report = recall(status)
        return cls(
            scaling,
            Totals(now),
            round(now * 1000),
            lost=frozenset(lost),
            failures=Failures.from_status(status, now),
            rollout=RolloutState.from_status(status),
            flow=Flow.from_status(status),
            report=report,
        )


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
    guard: Candidate | Problem | None = None  # a Problem says why a new spec is not tried first

    @property
    def candidate(self) -> Candidate | None:
        """The release that is being proved or judged."""
        if not isinstance(self.guard, Candidate):
            return None
        return (
            None if self.state.rollout.phase_of(self.guard.revision) == "RolledBack" else self.guard
        )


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
    candidate: Json | None = None  # its Deployment
    candidate_replicas: int = 0
    direction: Direction | None = None


def first_watch(snapshot: Snapshot, access: Access) -> Watch:
    """What must have been read before the pool can be planned."""
    return _watch(snapshot, access, snapshot.state, resting=True)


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
    findings = Findings(
        pool,
        fleet,
        replicas,
        admission.problem,
        failures=state.failures,
        rollout=state.rollout.to_status(),
        flow=state.flow,
        autoscaler=state.report.status,
    )
    status, events = describe(findings, now)
    target = parse_duration(pool.spec.scaling.target_wait) if isinstance(pool, Pool) else None
    return Plan(pool.meta, admission, replicas, status, state, events, target_wait=target)


def _scale(snapshot: Snapshot, pool: Pool, admitted: Admitted) -> Plan:
    access, past, now = admitted.access, snapshot.state, snapshot.now
    seen, unreadable = snapshot.observation, troubles.unreadable_queue(snapshot.observation)
    if unreadable or not first_watch(snapshot, access).is_answered_by(seen):
        seen = None
    # Old pods have no heartbeats under new names, which must not look as if theirs had stopped.
    last_beats = past.last_beats if access == past.access else {}
    evidence = Evidence(now, access, admitted.template, seen, last_beats, past.lost)
    fleet, candidates = _fleets(snapshot, evidence)
    everyone = [*fleet, *candidates]
    lost = frozenset(member.pod.name for member in fleet if member.state is PodState.LOST)

    window = scheduled(pool.spec.scaling.schedules or (), past.scaling.supply.startup, now)
    policy, totals, queues = _policy(pool.spec, access, window), past.totals, None
    if now < pool.start_until:
        policy = replace(policy, min_replicas=max(policy.min_replicas, 1))
    flow = past.flow.after(pool.spec, fleet, now)
    if seen:
        # The stable pods must be ready to do a candidate's work too, as they are a draining pod's.
        counted = [*fleet, *(replace(member, state=PodState.DRAINING) for member in candidates)]
        totals, queues = counters.count(totals, access, counted, seen, policy.target_wait)
        queues = tuple(flow.applied_to(queue, access, seen) for queue in queues)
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
    report = past.report.after(policy, signals, decision, now)
    ended = outcomes.since(past.totals, (member for member in fleet if not member.pod.candidate))
    failures = past.failures.after(access.steps, ended, now)
    rollout = _roll_out(snapshot, seen, decision.replicas, fleet, candidates, ended)
    # Kubernetes counts a lost pod as a replica until it evicts it, so each is given a stand-in.
    replicas = rollout.stable_replicas + min(len(lost), rollout.stable_replicas)

    busy_at, annotate = past.busy_at, {}
    if seen:
        busy_at = annotations.last_busy(busy_at, everyone, now)
        annotate = annotations.changes(pool, fleet, busy_at, replicas, now)
        annotate |= annotations.changes(pool, candidates, busy_at, rollout.replicas, now)
    shrinking_since = (past.shrinking_since or now) if replicas < live else None
    # Kubernetes picks the pods to remove by their deletion costs, so those are written first.
    is_early = shrinking_since is not None and now - shrinking_since < _COST_WAIT
    if is_early and annotations.sets_deletion_costs(annotate):
        replicas = live

    problem, stage = snapshot.store_problem or unreadable, rollout.state.to_status()
    if stage and stage.phase == "RolledBack":
        problem = problem or Problem("RolledBack", rolled_back(stage))
    room_by = troubles.room_expected_by(past.room_by, pool, deployment, fleet, now)
    problem = problem or troubles.first(pool, admitted, deployment, fleet, decision, room_by, now)
    problem = problem or window.problem
    findings = Findings(
        pool,
        fleet,
        rollout.stable_replicas,
        problem,
        admitted,
        seen,
        decision,
        totals.wait_p95(),
        snapshot.provisioned,
        failures,
        stage,
        candidates,
        flow,
        report.status,
    )
    status, events = describe(findings, now)
    if decision.replicas != signals.replicas:
        change = f"From {signals.replicas} to {decision.replicas} pods. {decision.reason}"
        grown = decision.replicas > signals.replicas
        events.append(Event("ScaledUp" if grown else "ScaledDown", change))
    events += (troubles.lost_event(name) for name in sorted(lost - past.lost))
    poisons = [
        p for m in everyone if m.latest for p in m.latest.poisons if p.at_ms > past.poison_ms
    ]
    events += map(troubles.poison_event, poisons)

    state = PoolState(
        decision.memory,
        totals,
        max((poison.at_ms for poison in poisons), default=past.poison_ms),
        access,
        decision.replicas,
        busy_at,
        {member.pod.name: member.last_beat for member in everyone if member.last_beat},
        lost,
        shrinking_since,
        failures,
        rollout.state,
        flow,
        report,
        room_by,
    )
    is_awake = decision.replicas or everyone or rollout.deployment  # judging takes time at zero too
    resting = seen is not None and not (is_awake or _has_jobs(access, seen))
    dead = dead_workers(snapshot.pods, everyone, seen) if seen else frozenset()
    serving = [
        member.pod
        for member in fleet
        if member.is_current and member.latest and not member.pod.candidate
    ]
    return Plan(
        pool.meta,
        admitted,
        replicas,
        status,
        state,
        events,
        annotate,
        describing(_watch(snapshot, access, state, resting), access, serving),
        DeadWorkers.of(dead, access, pool.spec.worker.max_stalls) if dead else None,
        signals,
        policy.target_wait,
        again_at=window.next_at,
        candidate=rollout.deployment,
        candidate_replicas=rollout.replicas,
        direction=_direction(
            snapshot, access, Directives(limits=overrides(pool.spec), share=rollout.share)
        ),
    )


def _fleets(snapshot: Snapshot, evidence: Evidence) -> tuple[list[Member], list[Member]]:
    """The pool's own pods, with any that a past candidate has left, and the candidate's."""
    if (candidate := snapshot.candidate) is None:
        return members(snapshot.pods, evidence), []
    revision = candidate.revision
    theirs = replace(
        evidence, access=candidate.served, template=candidate.template, candidate=revision
    )
    return (
        members((pod for pod in snapshot.pods if pod.candidate != revision), evidence),
        members((pod for pod in snapshot.pods if pod.candidate == revision), theirs),
    )


def _roll_out(
    snapshot: Snapshot,
    seen: Observation | None,
    wanted: int,
    fleet: Sequence[Member],
    candidates: Sequence[Member],
    ended: Mapping[str, outcomes.Outcomes],
) -> RolloutPlan:
    pool, admitted, guard, past = snapshot.pool, snapshot.admission, snapshot.guard, snapshot.state
    assert isinstance(pool, Pool)
    assert isinstance(admitted, Admitted)
    if pool.spec.rollout.strategy == "Rolling":
        return RolloutPlan(RolloutState(), wanted)
    obstacle = admitted.deployment if isinstance(admitted.deployment, Problem) else None
    situation = Situation(
        now=snapshot.now,
        pool=pool,
        revision=release.revision(pool.spec),
        candidate=guard if isinstance(guard, Candidate) else None,
        obstacle=obstacle,
        unguarded=guard if isinstance(guard, Problem) else None,
        is_applied=snapshot.provisioned and obstacle is None,
        observation=seen,
        wanted=wanted,
        stable_fleet=fleet,
        candidate_fleet=candidates,
        stable_outcomes=ended,
        candidate_outcomes=outcomes.since(past.totals, candidates),
    )
    return plan_rollout(past.rollout, situation)


def _watch(snapshot: Snapshot, access: Access, state: PoolState, resting: bool) -> Watch:
    assert isinstance(snapshot.pool, Pool)
    peer = parse_duration(snapshot.pool.spec.worker.peer_stall_threshold or "0s")
    ahead, scope = state.scaling.lead_time, access.layout.limit_scope
    own = watch(access, snapshot.pods, ahead, peer, resting)
    own = replace(own, limits=tuple(LimitQuery(scope, limit) for limit in state.flow.limits))
    if (candidate := snapshot.candidate) is None or candidate.served is None:
        return own
    pods = [pod for pod in snapshot.pods if pod.candidate == candidate.revision]
    return own.with_workers_of(watch(candidate.served, pods, ahead, peer, resting))


def _direction(snapshot: Snapshot, access: Access, directives: Directives) -> Direction:
    """A candidate that has been rolled back is still told, since its pods may be draining."""
    releases = (
        [access, snapshot.guard.access] if isinstance(snapshot.guard, Candidate) else [access]
    )
    keys = frozenset(each.layout.directives_key(each.names) for each in releases)
    return Direction(access.database, keys, directives)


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
