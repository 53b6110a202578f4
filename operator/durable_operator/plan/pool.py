"""A snapshot of one pool in; what should be done about it out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from durable_operator.api.pool import Adaptive, PoolSpec
from durable_operator.plan import tally
from durable_operator.plan.admission import Admission, Admitted, Refused
from durable_operator.plan.diagnosis import creation_problem
from durable_operator.plan.fleet import Member, members
from durable_operator.plan.identity import Access
from durable_operator.plan.marks import Marks, last_busy, marks
from durable_operator.plan.objects import Deployment, Json, Pod, Pool
from durable_operator.plan.observation import Observation, Watch, watch
from durable_operator.plan.pool_status import Findings, describe
from durable_operator.plan.problems import Event, Problem
from durable_operator.plan.tally import Tally
from durable_operator.scaling.decide import Decision, Memory, decide
from durable_operator.scaling.signals import PodState, Policy, Signals
from durable_operator.scaling.supply import Supply
from durable_pools.queues.readings import Holder
from durable_pools.wire.durations import parse_duration
from durable_pools.wire.messages import Kind
from durable_pools.wire.names import pod_instance


@dataclass(frozen=True, slots=True)
class Recollection:
    """What one plan for a pool hands to the next."""

    uid: str
    scaling: Memory
    tally: Tally
    replicas: int | None = None
    busy_at: Mapping[str, float] = field(default_factory=dict)
    poison_ms: int = 0  # the latest poison job that has been told of

    @classmethod
    def fresh(cls, pool: Pool, now: float) -> "Recollection":
        scaling = Memory(Supply(pool.status.get("startupSeconds")))
        return cls(pool.meta.uid, scaling, Tally(now), poison_ms=round(now * 1000))


@dataclass(frozen=True, slots=True)
class Snapshot:
    now: float
    pool: Pool
    admission: Admission
    recollection: Recollection
    deployment: Deployment | None = None  # only if it is the pool's own
    pods: Sequence[Pod] = ()
    observation: Observation | None = None
    broker_problem: Problem | None = None
    write_problem: Problem | None = None  # why the API server refused a child
    provisioned: bool = True  # its Secret, Deployment and Redis user are all in place


@dataclass(frozen=True, slots=True)
class Plan:
    pool: Pool
    admission: Admission
    replicas: int
    status: Json
    recollection: Recollection
    events: Sequence[Event] = ()
    marks: Marks = field(default_factory=dict)
    watch: Watch | None = None
    dead: frozenset[Holder] = frozenset()  # workers whose jobs can be requeued at once
    signals: Signals | None = None


def first_watch(snapshot: Snapshot, access: Access) -> Watch:
    """What must have been read before the pool can be planned."""
    return _watch(snapshot, access, snapshot.recollection.scaling, resting=True)


def plan(snapshot: Snapshot) -> Plan:
    if isinstance(snapshot.admission, Admitted):
        return _run(snapshot, snapshot.admission)
    pool, admission, deployment = snapshot.pool, snapshot.admission, snapshot.deployment
    replicas = 0 if isinstance(admission, Refused) or deployment is None else deployment.replicas
    findings = Findings(pool, members(snapshot.pods, None, None, None), replicas, admission.problem)
    status, events = describe(findings, snapshot.now)
    return Plan(pool, admission, replicas, status, Recollection.fresh(pool, snapshot.now), events)


def _run(snapshot: Snapshot, admitted: Admitted) -> Plan:
    pool, access, past, now = snapshot.pool, admitted.access, snapshot.recollection, snapshot.now
    seen, unreadable = snapshot.observation, _unreadable(snapshot.observation)
    if unreadable or not first_watch(snapshot, access).is_answered_by(seen):
        seen = None
    fleet = members(snapshot.pods, access, admitted.template, seen)
    policy, totals, queues = _policy(pool.spec, access), past.tally, None
    if seen:
        totals, queues = tally.count(totals, access, fleet, seen, policy.target_wait)
    live = snapshot.deployment.replicas if snapshot.deployment else 0
    signals = Signals(
        live if past.replicas is None else past.replicas,
        queues,
        tally.pod_signals(fleet, now),
        rolling=any(m.state is PodState.WORKING and not m.is_current for m in fleet),
        refused=bool(snapshot.deployment and snapshot.deployment.failure),
    )
    decision = decide(policy, past.scaling, signals, now)

    problem = snapshot.broker_problem or unreadable or _problem(snapshot, admitted, fleet, decision)
    findings = Findings(
        pool,
        fleet,
        decision.replicas,
        problem,
        access,
        seen,
        decision,
        totals.wait_p95(),
        snapshot.provisioned,
    )
    status, events = describe(findings, now)
    if decision.replicas != signals.replicas:
        change = f"From {signals.replicas} to {decision.replicas} pods. {decision.reason}"
        events.append(
            Event("ScaledUp" if decision.replicas > signals.replicas else "ScaledDown", change)
        )
    poison_ms = _tell_of_poison(fleet, past.poison_ms, events)

    busy_at = last_busy(past.busy_at, fleet, now) if seen else past.busy_at
    resting = bool(seen) and not (decision.replicas or fleet or _has_jobs(access, seen))
    return Plan(
        pool,
        admitted,
        decision.replicas,
        status,
        replace(
            past,
            scaling=decision.memory,
            tally=totals,
            replicas=decision.replicas,
            busy_at=busy_at,
            poison_ms=poison_ms,
        ),
        events,
        marks(pool, fleet, busy_at, decision.replicas, now) if seen and admitted.template else {},
        _watch(snapshot, access, decision.memory, resting),
        _dead(snapshot.pods, fleet, seen) if seen else frozenset(),
        signals,
    )


def _watch(snapshot: Snapshot, access: Access, memory: Memory, resting: bool) -> Watch:
    peer = parse_duration(snapshot.pool.spec.worker.peer_stall_threshold or "0s")
    return watch(access, snapshot.pods, memory.lead_time, peer, resting)


def _policy(spec: PoolSpec, access: Access) -> Policy:
    scaling = spec.scaling
    concurrency = spec.concurrency or 1
    return Policy(
        scaling.min_replicas,
        scaling.max_replicas,
        parse_duration(scaling.target_wait),
        parse_duration(scaling.idle_timeout),
        (spec.adaptive or Adaptive()).max if concurrency == "adaptive" else int(concurrency),
        spec.max_in_flight_per_pod,
        spec.suspend,
        scaling.detect_saturation,
        must_stay_awake=bool(access.workflows) and not access.layout.reads_heartbeat_keys,
    )


def _has_jobs(access: Access, seen: Observation | None) -> bool:
    results = access.layout.queue(Kind.RESULT)
    return (
        any(each.depth for queue, each in seen.queues.items() if queue != results)
        if seen
        else False
    )


def _unreadable(seen: Observation | None) -> Problem | None:
    for queue, reading in seen.queues.items() if seen else ():
        if reading.error:
            return Problem(
                "BrokerUnreachable",
                f"The keys {queue}* cannot be read: {reading.error}. Remove whatever else is "
                "stored there, or let the operator's Redis user read them.",
            )
    return None


def _problem(
    snapshot: Snapshot, admitted: Admitted, fleet: Sequence[Member], decision: Decision
) -> Problem | None:
    if isinstance(admitted.deployment, Problem):
        return admitted.deployment
    if snapshot.write_problem:
        return snapshot.write_problem
    if snapshot.deployment and snapshot.deployment.failure and decision.replicas:
        return creation_problem(snapshot.deployment.failure)
    for member in fleet:
        if member.state is PodState.STUCK and member.is_current:
            return member.trouble
    if decision.not_consuming:
        return Problem(
            "NotConsuming",
            "Jobs are waiting, but the pods are idle and take none. Look for a rate limit or a "
            f"Redis error on the queue: kubectl logs deployment/{snapshot.pool.meta.key.name}",
        )
    return None


def _dead(pods: Sequence[Pod], fleet: Sequence[Member], seen: Observation) -> frozenset[Holder]:
    """All times are from the pod's own node, and the kubelet's are rounded down to the second.

    So a worker that died in the second that it began is known only by the start of its successor.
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


def _tell_of_poison(fleet: Sequence[Member], told_ms: int, events: list[Event]) -> int:
    poisons = [p for m in fleet if m.latest for p in m.latest.poisons if p.at_ms > told_ms]
    for poison in poisons:
        message = f"Step {poison.step} of run {poison.run_id} was given up on: {poison.reason}."
        events.append(Event("PoisonJob", message, warning=True))
    return max((poison.at_ms for poison in poisons), default=told_ms)
