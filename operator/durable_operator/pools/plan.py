"""A snapshot of one pool in; what should be done about it out.

A pool that has been admitted is planned in the four stages of `stages/`. Any other only has its
status brought up to date.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from durable_operator.model.identity import Access
from durable_operator.model.objects import Json, Meta, Pod, Pool
from durable_operator.model.problems import KubernetesEvent
from durable_operator.pools.admission import Admission, Admitted, Forbidden, Held
from durable_operator.pools.annotations import PodAnnotations
from durable_operator.pools.fleet import FleetContext, members
from durable_operator.pools.flow import overrides
from durable_operator.pools.observation import DeadWorkers, Direction, Watch, with_descriptor_of
from durable_operator.pools.records import images_of
from durable_operator.pools.rollout.candidate import Candidate
from durable_operator.pools.snapshot import PoolSnapshot, PoolState
from durable_operator.pools.stages.observe import Observed, observe, watch_of
from durable_operator.pools.stages.report import Reported, report
from durable_operator.pools.stages.roll_out import RolledOut, roll_out
from durable_operator.pools.stages.size import Sized, size
from durable_operator.pools.status import Findings, describe
from durable_operator.pools.versions import describing
from durable_operator.pools.waiting import queues_to_beat_for
from durable_operator.scaling.signals import PodState, Signals
from durable_pools.wire.directives import Directives
from durable_pools.wire.durations import parse_duration
from durable_pools.wire.messages import Kind


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolPlan:
    meta: Meta
    state: PoolState
    again_at: float = math.inf  # when to plan again, even if nothing has changed
    # To be written to Kubernetes.
    admission: Admission
    replicas: int  # for the pool's own Deployment
    annotations: PodAnnotations = field(default_factory=dict)
    candidate: Json | None = None  # the candidate's Deployment
    candidate_replicas: int = 0
    rolled_back_pods: Sequence[Pod] = ()  # only in the plan that rolls their release back
    status: Json
    events: Sequence[KubernetesEvent] = ()
    # For the store.
    watch: Watch | None = None
    direction: Direction | None = None
    dead: DeadWorkers | None = None
    # For the metrics.
    signals: Signals | None = None
    target_wait: float | None = None


def plan(snapshot: PoolSnapshot) -> PoolPlan:
    pool = snapshot.pool
    admitted = snapshot.admission
    if not isinstance(admitted, Admitted):
        return _plan_unadmitted(snapshot, admitted)
    assert isinstance(pool, Pool)
    access = admitted.access

    observed = observe(snapshot, pool, admitted)
    sized = size(snapshot, pool, access, observed)
    rolled_out = roll_out(snapshot, pool, admitted, observed, sized.decision.replicas)
    reported = report(snapshot, pool, admitted, observed, sized, rolled_out.rollout)

    state = _next_state(snapshot.state, access, observed, sized, rolled_out, reported)
    rollout = rolled_out.rollout
    directives = Directives(
        limits=overrides(pool.spec),
        share=rollout.share,
        on_probation=rollout.on_probation,
        dropped_fields=rollout.dropped_fields,
        images=images_of(snapshot.pods),
        is_over_quota=bool(snapshot.over_quota and snapshot.pods),
    )
    dead = observed.dead_workers
    return PoolPlan(
        meta=pool.meta,
        state=state,
        again_at=min(sized.scheduled.next_at, sized.woken.until, rollout.again_at),
        admission=admitted,
        replicas=rolled_out.replicas,
        annotations=rolled_out.annotations,
        candidate=rollout.deployment,
        candidate_replicas=rollout.replicas,
        rolled_back_pods=rollout.rolled_back_pods,
        status=reported.status | state.described.to_status(),
        events=reported.events,
        watch=_next_watch(snapshot, access, state, observed, sized, rolled_out),
        direction=_direction(snapshot, access, directives),
        dead=DeadWorkers.of(dead, access, pool.spec.worker.max_stalls, observed.out_of_memory)
        if dead
        else None,
        signals=sized.signals,
        target_wait=sized.policy.target_wait,
    )


def _plan_unadmitted(snapshot: PoolSnapshot, admission: Forbidden | Held) -> PoolPlan:
    pool = snapshot.pool
    replicas = 0 if isinstance(admission, Forbidden) else snapshot.live_replicas
    state = PoolState.from_status(pool.status, snapshot.now)
    findings = Findings(
        pool=pool,
        fleet=members(snapshot.pods, FleetContext(now=snapshot.now, reported_lost=state.lost)),
        replicas=replicas,
        problem=admission.problem,
        failures=state.failures,
        served=state.served,
        rollout=state.rollout.to_status(),
        flow=state.flow,
        autoscaler=state.autoscaler.status,
    )
    status, events = describe(findings, snapshot.now)
    target_wait = parse_duration(pool.spec.scaling.target_wait) if isinstance(pool, Pool) else None
    return PoolPlan(
        meta=pool.meta,
        state=state,
        admission=admission,
        replicas=replicas,
        status=status | state.described.to_status() | state.profiler.to_status(),
        events=events,
        target_wait=target_wait,
    )


def _next_state(
    past: PoolState,
    access: Access,
    observed: Observed,
    sized: Sized,
    rolled_out: RolledOut,
    reported: Reported,
) -> PoolState:
    poison_times = (poison.at_ms for poison in observed.new_poisons)
    return PoolState(
        access=access,
        totals=observed.totals,
        last_heartbeats={
            m.pod.name: m.last_heartbeat for m in observed.all_pods if m.last_heartbeat
        },
        lost=observed.lost,
        died_with_jobs=observed.died_with_jobs,
        last_poison_ms=max(poison_times, default=past.last_poison_ms),
        failures=observed.failures,
        flow=observed.flow,
        described=observed.described,
        served=observed.served,
        scaling=sized.decision.memory,
        replicas=sized.for_work,
        work_ends_at=sized.work_ends_at,
        rollout=rolled_out.rollout.state,
        busy_at=rolled_out.busy_at,
        shrinking_since=rolled_out.shrinking_since,
        autoscaler=reported.autoscaler,
        profiler=reported.profiler,
        quota_excused_until=reported.quota_excused_until,
    )


def _next_watch(
    snapshot: PoolSnapshot,
    access: Access,
    state: PoolState,
    observed: Observed,
    sized: Sized,
    rolled_out: RolledOut,
) -> Watch:
    # A rollout's judging time is counted between readings, so it needs them even with no pods.
    is_awake = state.replicas or observed.all_pods or rolled_out.rollout.deployment
    resting = False
    if observed.observation and not is_awake:
        results = access.layout.queue(Kind.RESULT)
        queues = observed.observation.queues
        resting = not any(each.depth for queue, each in queues.items() if queue != results)
    watch = watch_of(snapshot, access, state, resting)
    if _is_steady(observed, rolled_out):
        watch = replace(watch, is_steady=True)
    if queues_waiting := queues_to_beat_for(access, observed, sized):
        watch = replace(watch, beats_for=queues_waiting)
    return with_descriptor_of([each.pod for each in describing(observed.fleet)], watch, access)


def _is_steady(observed: Observed, rolled_out: RolledOut) -> bool:
    rollout = rolled_out.rollout
    states = [member.state for member in observed.all_pods]
    all_work = 0 < rolled_out.replicas == len(states) == states.count(PodState.WORKING)
    return all_work and not (rollout.deployment or rollout.on_probation)


def _direction(snapshot: PoolSnapshot, access: Access, directives: Directives) -> Direction:
    """A candidate that was rolled back still gets directives, since its pods may be draining."""
    accesses = [access]
    if isinstance(snapshot.guard, Candidate):
        accesses.append(snapshot.guard.access)
    keys = frozenset(each.layout.directives_key(each.names) for each in accesses)
    return Direction(database=access.database, keys=keys, directives=directives)
