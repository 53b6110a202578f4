"""How many pods a pool should have."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from durable_operator.scaling.ceilings import most_at_once
from durable_operator.scaling.demand import Outlook, Record, demand
from durable_operator.scaling.load import Load
from durable_operator.scaling.saturation import Fleet, Saturation
from durable_operator.scaling.signals import PodState, Policy, QueueSignals, Signals
from durable_operator.scaling.supply import Supply

_BLIND_PODS = 8  # until a step has finished, and more the longer that jobs wait
_SMALL = 0.1  # of the fleet: so slight a surplus is more likely chance than a fall in load

# Seconds.
_HOLD = 4  # beyond one start-up time, before pods are let go
_HOLD_SMALL = 60
_NOT_CONSUMING = 10
_LINGER = 60  # for which a slow start stays in the status

Limit = tuple[str, str]  # a ScalingLimited reason and its message


class _StepMemory(NamedTuple):
    load: Load
    saturation: Saturation
    ignored_since: float | None = None  # jobs have waited, with idle pods to take them


@dataclass(frozen=True, slots=True)
class Memory:
    supply: Supply = field(default_factory=Supply)
    at: float | None = None
    active_at: float = 0
    steps: Mapping[str, _StepMemory] = field(default_factory=dict)
    record: Record = field(default_factory=Record)
    peaks: tuple[tuple[float, int], ...] = ()  # times and needs, each lower than the one before
    slow_start_at: float = -math.inf

    @property
    def lead_time(self) -> float:
        """How long before a delayed job is due its pod should be asked for."""
        return (self.supply.startup or 10) + 2


@dataclass(frozen=True, slots=True)
class Decision:
    replicas: int
    reason: str
    memory: Memory
    limited: Limit | None = None
    not_consuming: bool = False


class _Need(NamedTuple):
    pods: int
    reason: str
    spare_busy: bool  # the steps in flight are too long to wait for
    guessed: bool  # no step like these has finished
    capped: bool = False
    limited: Limit | None = None  # by saturation, or by a fleet-wide limit
    is_overdue: bool = False  # jobs have waited beyond the target, and a pod could take them


def decide(policy: Policy, memory: Memory, signals: Signals, now: float) -> Decision:
    if policy.suspend:
        limit = ("Suspended", "spec.suspend is true. Set it to false to resume.")
        return Decision(0, "The pool is suspended.", replace(memory, at=None), limit)
    if signals.queues is None:
        held = min(max(signals.replicas, policy.min_replicas), policy.max_replicas)
        return Decision(held, "Holding: Redis cannot be read.", replace(memory, at=None))
    if memory.at is None:  # nothing is known of the recent past, so it may have needed every pod
        memory = replace(memory, at=now, active_at=now, peaks=((now, signals.replicas),))

    queues = [queue for queue in signals.queues if not queue.paused]
    memory = _observe(policy, memory, signals, signals.queues, now)
    need, memory = _need(policy, memory, signals, signals.queues, now)
    sure = 0 if need.guessed else min(need.pods, policy.max_replicas)
    peaks = (*(peak for peak in memory.peaks if peak[1] > sure), (now, sure))
    memory = replace(memory, at=now, peaks=peaks)
    ignored = any(
        step.ignored_since is not None and now - step.ignored_since >= _NOT_CONSUMING
        for step in memory.steps.values()
    )

    is_busy = any(q.active or q.deferred for q in signals.queues)
    has_work = is_busy or any(q.waiting or q.upcoming for q in queues)
    idle_timeout = 60 if policy.idle_timeout is None else policy.idle_timeout
    if not has_work and (not signals.replicas or now - memory.active_at >= idle_timeout):
        replicas, reason = 0, "There is no work."
        memory = replace(memory, peaks=())
    elif need.pods > signals.replicas:
        replicas, reason = _grow(need, signals, ignored)
    elif not need.capped and need.is_overdue:
        replicas, reason = signals.replicas, f"{need.reason} No pod goes while steps are overdue."
    else:
        replicas, reason = _shrink(need, memory, signals, now)
        if not (replicas or policy.min_replicas or policy.must_stay_awake):
            replicas, reason = 1, f"{reason} The last pod stays until idleTimeout has passed."
    replicas, reason = _within_bounds(policy, replicas, reason)
    limited = _limit(policy, memory, signals.queues, need, now)
    return Decision(replicas, reason, memory, limited, ignored)


def _observe(
    policy: Policy, memory: Memory, signals: Signals, queues: Sequence[QueueSignals], now: float
) -> Memory:
    assert memory.at is not None
    supply = memory.supply.after(policy, signals.pods, now)
    working = [pod for pod in signals.pods if pod.state is PodState.WORKING]
    idle = bool(working) and not any(pod.in_flight for pod in working)
    steps = {}
    for queue in queues:
        load, saturation, since = memory.steps.get(queue.name) or _StepMemory(
            Load(now), Saturation()
        )
        moving = queue.active or queue.started or queue.foreign or queue.paused
        moving = moving or queue.is_held or queue.deferred
        ignored = idle and queue.waiting and not moving
        since = (now if since is None else since) if ignored else None
        steps[queue.name] = _StepMemory(load.after(queue, now), saturation, since)

    # Lateness that no reserve could have prevented is no reason to keep one.
    helpless = signals.replicas >= policy.max_replicas or any(
        step.saturation.cap for step in steps.values()
    )
    late = 0 if helpless else sum(queue.late for queue in queues if not queue.is_held)
    record = memory.record.after(sum(q.started for q in queues), late, max(now - memory.at, 0))
    active = any(
        (q.active or q.deferred or q.finished)
        or (not q.paused and (q.waiting or q.upcoming or q.arrived))
        for q in queues
    )
    slow_start = (
        supply.starting
        and supply.start_time(signals.pods) > policy.target_wait
        and any(q.oldest > policy.target_wait and not (q.paused or q.is_held) for q in queues)
    )
    return Memory(
        supply,
        memory.at,
        now if active else memory.active_at,
        steps,
        record,
        memory.peaks,
        now if slow_start else memory.slow_start_at,
    )


def _need(
    policy: Policy, memory: Memory, signals: Signals, queues: Sequence[QueueSignals], now: float
) -> tuple[_Need, Memory]:
    assert memory.at is not None
    supply, pods, target = memory.supply, signals.pods, policy.target_wait
    shared = policy.max_in_flight or math.inf
    per_pod = min(supply.per_pod or policy.concurrency, shared)
    startup = supply.start_time(pods)
    slots_ahead = supply.pods_ahead(pods) * per_pod
    states = Counter(pod.state for pod in pods)
    draining = any(pod.in_flight for pod in pods if pod.state is PodState.DRAINING)
    braked = any(pod.brake in ("ram_ceiling", "cpu_ceiling") for pod in pods)

    steps, total, needs = dict(memory.steps), 0.0, []
    for queue in queues:
        step, size = steps[queue.name], queue.batch_size
        outlook = Outlook(target, startup, slots_ahead * size, memory.record.caution)
        at_once, why, service = demand(queue, step.load, outlook)
        most, ceiling = most_at_once(queue, service)
        is_limited = most / size / per_pod <= math.ceil(at_once / size / per_pod) - 1
        is_overdue = queue.oldest > target and not (queue.paused or is_limited or queue.is_held)
        slots, why = min(at_once, most) / size, ceiling if is_limited else why
        if service is None and queue.age < target / 2:
            guess = max(_BLIND_PODS * (1 + queue.oldest / target), signals.replicas)
            slots = min(slots, math.floor(guess) * per_pod)
        wanted = math.ceil(slots / per_pod - 1e-9)
        bounds = max(policy.min_replicas, 1), min(wanted, policy.max_replicas)
        fleet = Fleet(states[PodState.WORKING], draining, *bounds, braked)
        saturation = Saturation()
        if policy.detect_saturation and policy.min_replicas < policy.max_replicas:
            elapsed = max(now - memory.at, 0)
            saturation = step.saturation.after(queue, fleet, is_overdue, elapsed, now)
        steps[queue.name] = _StepMemory(step.load, saturation, step.ignored_since)
        long = bool(queue.active) and max(service or 0, queue.age) > startup + target
        own = _Need(wanted, f"{queue.name} needs {_pods(wanted)}: {why}.", long, service is None)
        if queue.waiting and (is_limited or (queue.is_held and queue.oldest > target)):
            own = own._replace(limited=_limit_reached(queue))
        needs.append(_capped(own, queue.name, saturation)._replace(is_overdue=is_overdue))
        total += min(slots, needs[-1].pods * per_pod)

    need = max(needs, key=lambda each: each.pods)
    if (together := math.ceil(total / shared)) > need.pods:
        reason = f"{total:.0f} steps at once, {shared} to a pod, need {_pods(together)}."
        need = need._replace(pods=together, reason=reason)
    need = need._replace(
        spare_busy=any(each.spare_busy for each in needs),
        is_overdue=any(each.is_overdue for each in needs),
        limited=next(filter(None, (each.limited for each in (need, *needs))), None),
    )
    return need, replace(memory, steps=steps)


def _limit_reached(queue: QueueSignals) -> Limit:
    """It names every limit, or the message would change with whichever is tightest just now."""
    limits = ", and ".join(each.why for each in queue.ceilings)
    return "LimitReached", (
        f"More pods for {queue.name} would be idle: {limits}. If what it calls can take more, "
        "raise the limit in spec.limits."
    )


def _capped(need: _Need, name: str, saturation: Saturation) -> _Need:
    cap, known = saturation.cap, saturation.reference
    if cap is None or known is None or need.pods <= cap:
        return need
    pace = f"{known.throughput:.3g} steps a second"
    if not saturation.is_proven:
        reason = f"{name} slowed as the pool grew. Trying whether {_pods(cap)} can do its {pace}."
        return _Need(cap, reason, False, False, capped=True)
    message = (
        f"More pods only make {name} slower: something that it calls is saturated. Give that more "
        "capacity, or set scaling.detectSaturation to false."
    )
    reason = f"{name} is held to {_pods(cap)}, since more do no better than {pace}."
    return _Need(cap, reason, False, False, True, ("DownstreamSaturated", message))


def _grow(need: _Need, signals: Signals, ignored: bool) -> tuple[int, str]:
    states = Counter(pod.state for pod in signals.pods)
    ceiling = need.pods
    if ignored:
        ceiling = 0
    elif signals.refused or (states[PodState.STUCK] and not signals.rolling):
        ceiling = 2 * states[PodState.WORKING]  # one bad node must not freeze a healthy pool
    ceiling = max(ceiling, signals.replicas, 1)
    if need.pods <= ceiling:
        return need.pods, need.reason
    return ceiling, f"{need.reason} Held at {ceiling}, since those asked for are not all working."


def _shrink(need: _Need, memory: Memory, signals: Signals, now: float) -> tuple[int, str]:
    def peak(seconds: float) -> int:
        return max(need.pods, next(pods for at, pods in memory.peaks if now - at <= seconds))

    have = signals.replicas
    hold = _HOLD + memory.supply.start_time(signals.pods) * (1 + 2 * memory.record.caution)
    kept = need.pods if need.capped else peak(hold)
    if not need.capped and have - kept <= max(_SMALL * have, 1):
        kept = peak(hold + _HOLD_SMALL)
    kept = min(kept, have)
    busy = sum(pod.state is PodState.WORKING and pod.in_flight > 0 for pod in signals.pods)
    if need.spare_busy and min(busy, have) > kept:
        return min(busy, have), f"{need.reason} Keeping the {_pods(busy)} with long steps."
    if kept > need.pods:
        return kept, f"{need.reason} Keeping {kept}, as needed a moment ago."
    return kept, need.reason if kept else "There is no work."


def _within_bounds(policy: Policy, replicas: int, reason: str) -> tuple[int, str]:
    if replicas > policy.max_replicas:
        return policy.max_replicas, f"{reason} maxReplicas is {policy.max_replicas}."
    if replicas < policy.min_replicas:
        why = policy.min_reason or f"minReplicas is {policy.min_replicas}."
        return policy.min_replicas, f"{reason} {why}"
    if policy.must_stay_awake and not replicas:
        return 1, f"{reason} One pod stays, or the engine would refuse to start its workflows."
    return replicas, reason


def _limit(
    policy: Policy, memory: Memory, queues: Sequence[QueueSignals], need: _Need, now: float
) -> Limit | None:
    if paused := [queue.name for queue in queues if queue.paused]:
        return "QueuePaused", f"The queue of {', '.join(paused)} is paused. Resume it in BullMQ."
    if need.limited:
        return need.limited
    if need.pods > policy.max_replicas and any(queue.waiting for queue in queues):
        return "MaxReplicas", (
            f"Meeting targetWait needs more than {_pods(policy.max_replicas)}. Raise "
            "scaling.maxReplicas, or concurrency."
        )
    if now - memory.slow_start_at < _LINGER and memory.peaks:
        return "StartupExceedsTarget", (
            f"Pods take longer to start than the targetWait of {policy.target_wait:g}s, so steps "
            "were late. Raise scaling.minReplicas or targetWait, or make the pods start sooner."
        )
    return None


def _pods(count: int) -> str:
    return f"{count} pod{'s' * (count != 1)}"
