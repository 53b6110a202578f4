"""The first stage: what the pods, their heartbeats and the queues say. It decides nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from durable_operator.model.identity import Access
from durable_operator.model.objects import Pool
from durable_operator.model.problems import Problem
from durable_operator.pools import counters, outcomes, readiness, suspects
from durable_operator.pools.admission import Admitted
from durable_operator.pools.backlog import backlog_watch
from durable_operator.pools.counters import Totals
from durable_operator.pools.failures import Failures
from durable_operator.pools.fleet import FleetContext, Member, dead_workers, members
from durable_operator.pools.flow import FlowControl
from durable_operator.pools.observation import Observation, Watch, watch
from durable_operator.pools.outcomes import Outcomes
from durable_operator.pools.profile.profiler import Profiler
from durable_operator.pools.rollout.candidate import Candidate
from durable_operator.pools.served import Served
from durable_operator.pools.snapshot import PoolSnapshot, PoolState
from durable_operator.pools.versions import Described
from durable_operator.scaling.signals import PodState, QueueSignals
from durable_pools.queues.readings import Holder, LimitQuery
from durable_pools.wire.durations import parse_duration
from durable_pools.wire.status import Poison


@dataclass(frozen=True, slots=True, kw_only=True)
class Observed:
    revision: str  # of the pool's spec
    # These two are None unless every one of the pool's queues could be read.
    observation: Observation | None
    queues: tuple[QueueSignals, ...] | None
    store_problem: Problem | None
    fleet: Sequence[Member]  # the pool's own pods, with any that a past candidate has left
    candidates: Sequence[Member]  # the pods of the release that is being proved or judged
    lost: frozenset[str]  # the names of those in `fleet` that have gone silent, or whose node has
    dead_workers: frozenset[Holder]
    out_of_memory: Mapping[Holder, int]  # how many jobs some of those held
    died_with_jobs: Mapping[str, float]
    new_poisons: Sequence[Poison]
    totals: Totals
    stable_outcomes: Mapping[str, Outcomes]  # by step, since the last plan
    current_outcomes: Mapping[str, Outcomes]  # the same, without the pods that are being replaced
    candidate_outcomes: Mapping[str, Outcomes]
    served: Served
    profiler: Profiler
    failures: Failures
    flow: FlowControl
    described: Described
    needs_a_pod_to_describe: bool

    @property
    def all_pods(self) -> list[Member]:
        return [*self.fleet, *self.candidates]


def observe(snapshot: PoolSnapshot, pool: Pool, admitted: Admitted) -> Observed:
    access = admitted.access
    past = snapshot.state
    unreadable = readiness.unreadable_queue(snapshot.observation)
    is_complete = has_been_read(snapshot, access)
    observation = snapshot.observation if is_complete and not unreadable else None
    fleet, candidates = _fleets(snapshot, pool, admitted, observation)
    all_pods = [*fleet, *candidates]
    flow = past.flow.after(pool.spec, fleet, snapshot.now)

    totals = past.totals
    queues = None
    dead: frozenset[Holder] = frozenset()
    out_of_memory = {}
    if observation:
        # A candidate may be rolled back at any time, so the stable release is sized for all of the
        # work. Counting its pods as draining does that: their steps are load, but not capacity.
        counted = [*fleet, *(replace(member, state=PodState.DRAINING) for member in candidates)]
        target_wait = parse_duration(pool.spec.scaling.target_wait)
        totals, queues = counters.count(totals, access, counted, observation, target_wait)
        queues = tuple(flow.applied_to(queue, access, observation) for queue in queues)
        dead = dead_workers(snapshot.pods, all_pods, observation)
        out_of_memory = suspects.out_of_memory(snapshot.pods, dead, observation)

    described = past.described.after(admitted, fleet, snapshot.now)
    own = [member for member in fleet if not member.pod.candidate]
    current = [member for member in own if member.is_current]
    stable_outcomes = current_outcomes = outcomes.since(past.totals, own)
    if len(current) < len(own):
        current_outcomes = outcomes.since(past.totals, current)
    candidate_outcomes = outcomes.since(past.totals, candidates)

    revision = pool.revision
    served = past.served
    profiler = past.profiler
    if admitted.template:  # Otherwise the pods are of a release that could not be replaced.
        guard = snapshot.guard
        running = guard.stable_revision if isinstance(guard, Candidate) else revision
        status = past.rollout.status
        before = (x.previous_revision for x in (status, status and status.interrupted) if x)
        served = served.only((revision, running, *before))
        served = served.after(running, access.steps, current, current_outcomes)
        profiler = profiler.seeing(running, current, snapshot.now)
    else:
        profiler = profiler.seeing(revision, (), snapshot.now)
    if candidate := snapshot.candidate:
        tried = [member for member in candidates if member.is_current]
        served = served.after(revision, candidate.access.steps, tried, candidate_outcomes)

    poisons = (poison for member in all_pods if member.latest for poison in member.latest.poisons)
    return Observed(
        revision=revision,
        observation=observation,
        queues=queues,
        store_problem=snapshot.store_problem or unreadable,
        fleet=fleet,
        candidates=candidates,
        lost=frozenset(member.pod.name for member in fleet if member.state is PodState.LOST),
        dead_workers=dead,
        out_of_memory=out_of_memory,
        died_with_jobs=suspects.died_with_jobs(past.died_with_jobs, snapshot.pods, dead),
        new_poisons=[poison for poison in poisons if poison.at_ms > past.last_poison_ms],
        totals=totals,
        stable_outcomes=stable_outcomes,
        current_outcomes=current_outcomes,
        candidate_outcomes=candidate_outcomes,
        served=served,
        profiler=profiler,
        failures=past.failures.after(access.steps, stable_outcomes, snapshot.now),
        flow=flow,
        described=described,
        needs_a_pod_to_describe=described.is_outdated(admitted),
    )


def first_watch(snapshot: PoolSnapshot, access: Access) -> Watch:
    """What must have been read from the store before the pool can be planned."""
    return watch_of(snapshot, access, snapshot.state, resting=True)


def has_been_read(snapshot: PoolSnapshot, access: Access) -> bool:
    """Whether the snapshot's observation has each of the queues in `first_watch`."""
    if snapshot.observation is None:
        return False
    queues = [*access.queues_by_name.values()]
    if (candidate := snapshot.candidate) and candidate.served:
        queues += candidate.served.queues_by_name.values()
    return all(queue in snapshot.observation.queues for each in queues for queue in each)


def watch_of(snapshot: PoolSnapshot, access: Access, state: PoolState, resting: bool) -> Watch:
    """What to read from the store for the pool and for its candidate."""
    assert isinstance(snapshot.pool, Pool)
    peer_stall = parse_duration(snapshot.pool.spec.worker.peer_stall_threshold or "0s")
    lead_time = state.scaling.lead_time
    limits = tuple(LimitQuery(access.layout.limit_scope, limit) for limit in state.flow.limits)
    backlog = backlog_watch(access, snapshot.other_channels, bool(snapshot.over_quota))
    own = replace(
        watch(access, snapshot.pods, lead_time, peer_stall, resting), limits=limits, backlog=backlog
    )
    if (candidate := snapshot.candidate) is None or candidate.served is None:
        return own
    pods = [pod for pod in snapshot.pods if pod.candidate == candidate.revision]
    return own.with_workers_of(watch(candidate.served, pods, lead_time, peer_stall, resting))


def _fleets(
    snapshot: PoolSnapshot, pool: Pool, admitted: Admitted, observation: Observation | None
) -> tuple[list[Member], list[Member]]:
    past = snapshot.state
    context = FleetContext(
        now=snapshot.now,
        startup_timeout=parse_duration(pool.spec.worker.startup_timeout),
        access=admitted.access,
        template=admitted.template,
        observation=observation,
        # When the pool's step names change, other heartbeat keys are read. Old pods never wrote
        # those, so their history is dropped, or they would look as if their heartbeats had stopped.
        last_heartbeats=past.last_heartbeats if admitted.access == past.access else {},
        reported_lost=past.lost,
        down_nodes=snapshot.down_nodes,
    )
    if (candidate := snapshot.candidate) is None:
        return members(snapshot.pods, context), []
    revision = candidate.revision
    its_context = replace(
        context, access=candidate.served, template=candidate.template, candidate=revision
    )
    return (
        members((pod for pod in snapshot.pods if pod.candidate != revision), context),
        members((pod for pod in snapshot.pods if pod.candidate == revision), its_context),
    )
