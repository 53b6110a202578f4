"""The second stage: how many pods the autoscaler wants."""

import math
from dataclasses import dataclass, replace

from durable_operator.api.pool import AdaptiveSpec
from durable_operator.api.scaling import AUTO
from durable_operator.model.identity import Access
from durable_operator.model.objects import Pool
from durable_operator.pools import counters, lost
from durable_operator.pools.fleet import longest_start
from durable_operator.pools.schedules import Scheduled, scheduled
from durable_operator.pools.snapshot import PoolSnapshot
from durable_operator.pools.stages.observe import Observed
from durable_operator.pools.wake_with import Woken, woken
from durable_operator.scaling.decide import Decision, decide
from durable_operator.scaling.signals import PodState, Policy, Signals
from durable_pools.wire.durations import parse_duration


@dataclass(frozen=True, slots=True, kw_only=True)
class Sized:
    scheduled: Scheduled
    woken: Woken
    policy: Policy
    signals: Signals
    decision: Decision
    for_work: int  # the autoscaler's own number, which leaves out a pod that only gives versions
    work_ends_at: float
    is_startup_dropped: bool  # the start-up time was one that no clean start can take


def size(snapshot: PoolSnapshot, pool: Pool, access: Access, observed: Observed) -> Sized:
    now = snapshot.now
    memory = snapshot.state.scaling
    longest = longest_start(parse_duration(pool.spec.worker.startup_timeout))
    is_startup_dropped = not 0 <= (memory.supply.startup.average or 0) <= longest
    if is_startup_dropped:
        memory = memory.without_startup()
    schedule = scheduled(pool.spec.scaling.schedules or (), memory.supply.startup.average, now)
    policy = _policy(pool, access, schedule, longest, now)
    names = pool.spec.scaling.wake_with or ()
    by_others = woken(names, snapshot.work_ends, policy.idle_timeout, now)
    if by_others.why and not policy.min_replicas:
        policy = replace(policy, min_replicas=1, min_reason=by_others.why)
    signals = Signals(
        replicas=_last_decision(snapshot),
        queues=observed.queues,
        pods=counters.pod_signals(observed.fleet, now, observed.died_with_jobs),
        rolling=any(m.state is PodState.WORKING and not m.is_current for m in observed.fleet),
        has_lost_pods=bool(observed.lost),
        refused=bool(snapshot.deployment and snapshot.deployment.failure),
    )
    decision = decide(policy, memory, signals, now)
    for_work = decision.replicas
    if observed.needs_a_pod_to_describe and not (for_work or policy.suspend):
        why = "One pod runs until the versions of this release's workflows have been read."
        decision = replace(decision, replicas=1, why=why)
    return Sized(
        scheduled=schedule,
        woken=by_others,
        policy=policy,
        signals=signals,
        decision=decision,
        for_work=for_work,
        work_ends_at=math.inf if decision.is_active else min(snapshot.state.work_ends_at, now),
        is_startup_dropped=is_startup_dropped,
    )


def _last_decision(snapshot: PoolSnapshot) -> int:
    """A new leader works it out from the Deployment."""
    if snapshot.state.replicas is not None:
        return snapshot.state.replicas
    return lost.without_replacements(snapshot.live_replicas, len(snapshot.state.lost))


def _policy(pool: Pool, access: Access, schedule: Scheduled, longest: float, now: float) -> Policy:
    spec = pool.spec
    scaling = spec.scaling
    for_doctor = 1 if now < pool.start_until else 0
    if spec.concurrency == "adaptive":
        concurrency = (spec.adaptive or AdaptiveSpec()).max
    else:
        concurrency = spec.concurrency or 1
    return Policy(
        min_replicas=max(scaling.min_replicas, schedule.min_replicas, for_doctor),
        max_replicas=scaling.max_replicas,
        target_wait=parse_duration(scaling.target_wait),
        idle_timeout=None if scaling.idle_timeout == AUTO else parse_duration(scaling.idle_timeout),
        concurrency=concurrency,
        max_in_flight=spec.max_in_flight_per_pod,
        suspend=spec.suspend,
        detect_saturation=scaling.detect_saturation,
        must_stay_awake=bool(access.workflows) and not access.layout.reads_heartbeat_keys,
        longest_start=longest,
        min_reason=schedule.why if schedule.min_replicas > scaling.min_replicas else "",
    )
