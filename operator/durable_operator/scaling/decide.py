"""How many pods a pool should have."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from durable_operator.scaling.need import Limit, Moment, Need, StepMemory, count_pods, need_of
from durable_operator.scaling.rules import Work
from durable_operator.scaling.shadows import Setting, Shadows
from durable_operator.scaling.signals import PodState, Policy, QueueSignals, Signals
from durable_operator.scaling.supply import Supply
from durable_operator.scaling.tuner import Tuner, basis_of

_REPLAYED_NAMES = 4  # the busiest of a pool's

# Seconds.
_NOT_CONSUMING = 10
_LINGER = 60  # for which a slow start stays in the status


class Memory(NamedTuple):
    supply: Supply = Supply()
    tuner: Tuner = Tuner()
    at: float | None = None
    watching_since: float = 0  # with no break
    active_at: float = 0
    steps: Mapping[str, StepMemory] = {}
    held: float = 0  # the most pods lately needed, decaying as the rule says
    slow_start_at: float = -math.inf

    @property
    def lead_time(self) -> float:
        """How long before a delayed job is due its pod should be asked for."""
        return (self.supply.startup or 10) + 2


class Decision(NamedTuple):
    replicas: int
    reason: str
    memory: Memory
    limited: Limit | None = None
    not_consuming: bool = False


def decide(policy: Policy, memory: Memory, signals: Signals, now: float) -> Decision:
    if policy.suspend:
        limit = ("Suspended", "spec.suspend is true. Set it to false to resume.")
        return Decision(0, "The pool is suspended.", memory._replace(at=None), limit)
    if (queues := signals.queues) is None:
        kept = min(max(signals.replicas, policy.min_replicas), policy.max_replicas)
        return Decision(kept, "Holding: the broker cannot be read.", memory._replace(at=None))
    if memory.at is None:  # nothing is known of the recent past, so it may have needed every pod
        tuner = memory.tuner._replace(shadows=None, unplayed={})
        memory = Memory(memory.supply, tuner, now, now, now, memory.steps, signals.replicas)

    assert memory.at is not None
    elapsed, supply = max(now - memory.at, 0), memory.supply.after(policy, signals.pods, now)
    startup = supply.start_time(signals.pods)
    per_pod = min(supply.per_pod or policy.concurrency, policy.max_in_flight or math.inf)
    rule = memory.tuner.rule(policy.target_wait, startup)
    moment = Moment(policy, signals, rule, startup, per_pod, elapsed, now)
    need, steps = need_of(moment, queues, _observe(moment, queues, memory.steps))

    has_work = any(
        q.active or q.deferred or (not q.paused and (q.waiting or q.upcoming)) for q in queues
    )
    if has_work and not need.pods:  # other fleets have room for it, but they may go
        need = need._replace(pods=1, reason="There is work.")
    is_active = has_work or any(q.finished or (q.arrived and not q.paused) for q in queues)
    active_at = now if is_active else memory.active_at
    ignored = any(
        step.ignored_since is not None and now - step.ignored_since >= _NOT_CONSUMING
        for step in steps.values()
    )
    tuner = _learn(moment, queues, memory, steps, need)
    held = _hold(moment, memory, tuner, need, is_active)
    is_slow = supply.starting and startup > policy.target_wait and need.is_overdue
    slow_start_at = now if is_slow else memory.slow_start_at

    if not has_work and (not signals.replicas or now - active_at >= policy.longest_idle):
        replicas, reason, held, slow_start_at = 0, "There is no work.", 0, -math.inf
    elif need.pods > signals.replicas:
        replicas, reason = _grow(need, signals, ignored)
    elif need.is_overdue and not need.capped:
        replicas, reason = signals.replicas, f"{need.reason} No pod goes while steps are overdue."
    else:
        is_new = now - memory.watching_since < startup + 4
        replicas, reason = _shrink(need, signals, signals.replicas if is_new else held, is_active)
        keeps_one = policy.min_replicas or policy.must_stay_awake
        if not (replicas or keeps_one or policy.idle_timeout is None):
            replicas, reason = 1, f"{reason} The last pod stays until idleTimeout has passed."
    replicas, reason = _within_bounds(policy, replicas, reason)
    since = memory.watching_since
    memory = Memory(supply, tuner, now, since, active_at, steps, held, slow_start_at)
    return Decision(replicas, reason, memory, _limit(policy, memory, queues, need, now), ignored)


def _observe(
    moment: Moment, queues: Sequence[QueueSignals], before: Mapping[str, StepMemory]
) -> dict[str, StepMemory]:
    working = [pod for pod in moment.signals.pods if pod.state is PodState.WORKING]
    idle = bool(working) and not any(pod.in_flight for pod in working)
    steps = {}
    for queue in queues:
        load, saturation, since = before.get(queue.name) or StepMemory()
        moving = queue.active or queue.started or queue.foreign or queue.paused
        ignored = idle and queue.waiting and not (moving or queue.is_held or queue.deferred)
        since = (moment.now if since is None else since) if ignored else None
        load = load.after(queue, moment.elapsed, moment.startup)
        steps[queue.name] = StepMemory(load, saturation, since)
    return steps


def _learn(
    moment: Moment,
    queues: Sequence[QueueSignals],
    memory: Memory,
    steps: Mapping[str, StepMemory],
    need: Need,
) -> Tuner:
    """Jobs that wait for a limit or for something saturated say nothing of any rule."""
    policy, now, tuner = moment.policy, moment.now, memory.tuner
    if tuner.basis != (basis := basis_of(policy)):
        tuner = Tuner(basis)
    free = [q for q in queues if not (q.paused or q.is_held or steps[q.name].saturation.cap)]
    started, late = sum(q.started for q in free), sum(q.late for q in free)
    rounds = moment.elapsed / (moment.startup + policy.target_wait)
    tuner = Tuner(basis, tuner.scores.with_starts(started, late, rounds), *tuner[2:])
    work = {
        queue.name: Work(load.service, load.usual, load.foreign, moment.per_pod * queue.batch_size)
        for queue in free
        if (load := steps[queue.name].load).service
    }
    if len(work) > _REPLAYED_NAMES:
        work = dict(sorted(work.items(), key=lambda each: -each[1].usual)[:_REPLAYED_NAMES])
    if tuner.shadows:
        arrived = {q.name: q.arrived for q in free if q.arrived and q.name in work}
        return tuner.after(Setting(policy, moment.startup, work), arrived, memory.active_at, now)
    if not work or need.is_overdue:  # a backlog from before any step had finished is no rule's
        return tuner
    running = {queue.name: queue.active for queue in free}
    return tuner._replace(shadows=Shadows.like(moment.signals.replicas, memory.held, running, now))


def _hold(moment: Moment, memory: Memory, tuner: Tuner, need: Need, is_active: bool) -> float:
    if need.capped:
        return need.pods
    if tuner.shadows and tuner.followed not in (None, memory.tuner.followed):
        return float(tuner.shadows.held[tuner.followed])  # as if it had been followed all along
    is_sure = tuner.shadows and not need.guessed
    needed = max(min(need.pods, moment.policy.max_replicas) if is_sure else 0, is_active)
    decay = math.exp(-moment.elapsed / moment.rule.hold_seconds(moment.startup))
    return max(needed, memory.held * decay)


def _grow(need: Need, signals: Signals, ignored: bool) -> tuple[int, str]:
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


def _shrink(need: Need, signals: Signals, held: float, is_active: bool) -> tuple[int, str]:
    have = signals.replicas
    kept = min(max(need.pods, int(is_active), 0 if need.capped else math.floor(held + 0.5)), have)
    busy = sum(pod.state is PodState.WORKING and pod.in_flight > 0 for pod in signals.pods)
    if need.spare_busy and min(busy, have) > kept:
        return min(busy, have), f"{need.reason} Keeping the {count_pods(busy)} with long steps."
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
    policy: Policy, memory: Memory, queues: Sequence[QueueSignals], need: Need, now: float
) -> Limit | None:
    if paused := [queue.name for queue in queues if queue.paused]:
        return "QueuePaused", f"The queue of {', '.join(paused)} is paused. Resume it in BullMQ."
    if need.limited:
        return need.limited
    if need.pods > policy.max_replicas and any(queue.waiting for queue in queues):
        return "MaxReplicas", (
            f"Meeting targetWait needs more than {count_pods(policy.max_replicas)}. Raise "
            "scaling.maxReplicas, or concurrency."
        )
    if now - memory.slow_start_at < _LINGER:
        return "StartupExceedsTarget", (
            f"Pods take longer to start than the targetWait of {policy.target_wait:g}s, so steps "
            "were late. Raise scaling.minReplicas or targetWait, or make the pods start sooner."
        )
    return None
