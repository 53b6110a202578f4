"""How many pods a pool should have."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from durable_operator.reasons import Reason
from durable_operator.scaling.need import Constraint, Moment, Need, StepMemory, count_pods, need_of
from durable_operator.scaling.replay import ReplayInputs, ReplayPools
from durable_operator.scaling.rules import Work
from durable_operator.scaling.signals import PodState, Policy, QueueSignals, Signals
from durable_operator.scaling.startup import Startup
from durable_operator.scaling.supply import Supply
from durable_operator.scaling.suspects import with_suspects
from durable_operator.scaling.tuner import Tuner, basis_of

_MAX_REPLAYED_NAMES = 4  # the busiest of a pool's
_NOT_CONSUMING_AFTER_SECONDS = 10  # in which jobs wait though every pod is idle
_SLOW_START_SHOWN_SECONDS = 60

_SUSPENDED = Constraint(
    reason=Reason.SUSPENDED, message="spec.suspend is true. Set it to false to resume."
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Memory:
    """What one decision hands to the next."""

    supply: Supply = field(default_factory=Supply)
    tuner: Tuner = field(default_factory=Tuner)
    at: float | None = None  # of the last decision; None if that one had no signals to go on
    watching_since: float = 0  # since when the signals have had no gap
    active_at: float = 0  # when the pool last had work
    steps: Mapping[str, StepMemory] = field(default_factory=dict)
    recent_peak: float = 0  # the most pods lately needed, decaying as the rule says
    is_one_at_a_time: bool = False  # since it woke, it has never had two jobs at once
    slow_start_at: float = -math.inf  # when steps were last overdue because of a pod's start-up

    @property
    def lead_time(self) -> float:
        """How long before a delayed job is due its pod should be asked for."""
        return (self.supply.startup.average or 10) + 2

    def seconds_of_arrivals(self, now: float) -> float:
        """The time before `now` in which any new jobs came.

        For a pool that was at work, that is since its last plan. One at zero is not planned until
        a job comes, so its jobs came in the last second.
        """
        return max(now - self.active_at, 1) if self.active_at == self.at else 1

    def without_startup(self) -> "Memory":
        """Forgets the start-up time, and the scores of the rules, which were replayed with it."""
        return replace(self, supply=replace(self.supply, startup=Startup()), tuner=Tuner())


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    replicas: int
    why: str
    memory: Memory
    constraint: Constraint | None = None
    not_consuming: bool = False  # jobs wait, and idle pods do not take them
    is_active: bool = False  # the pool has work, or has had some since the last decision


def decide(policy: Policy, memory: Memory, signals: Signals, now: float) -> Decision:
    if policy.suspend:
        memory = replace(memory, at=None)
        why = "The pool is suspended."
        return Decision(replicas=0, why=why, memory=memory, constraint=_SUSPENDED)
    if (queues := signals.queues) is None:
        kept = min(max(signals.replicas, policy.min_replicas), policy.max_replicas)
        why = "Holding: the broker cannot be read."
        return Decision(replicas=kept, why=why, memory=replace(memory, at=None))
    if memory.at is None:
        memory = _after_gap(memory, signals, now)

    supply = memory.supply.after(policy, signals.pods, now)
    if supply.startup.refutes(memory.supply.startup):
        memory = memory.without_startup()
    moment = _moment(policy, memory, supply, signals, now)
    need, steps = need_of(moment, queues, _observe(moment, queues, memory.steps))
    has_work = any(map(_has_work, queues))
    if has_work and not need.pods:
        # Other workers on the queue have room for the jobs, but those workers may go at any time.
        need = replace(need, pods=1, why="There is work.")
    jobs = sum(q.waiting + q.upcoming + q.active + q.deferred for q in queues)
    is_one_at_a_time = jobs <= 1 and (memory.is_one_at_a_time or not signals.replicas)
    if is_one_at_a_time and need.pods > 1:
        # A reserve would start beside the first pod, take CPU from it, and seldom be used.
        need = replace(need, pods=1, why="One job at a time needs 1 pod.")
    for_load = need  # a rule is neither judged by the pods of suspects, nor keeps them afterwards
    need = with_suspects(need, signals.pods, has_work)
    has_work = has_work or need.pods > for_load.pods
    is_active = has_work or any(q.finished or (q.arrived and not q.paused) for q in queues)
    active_at = now if is_active else memory.active_at
    not_consuming = any(
        step.ignored_since is not None and now - step.ignored_since >= _NOT_CONSUMING_AFTER_SECONDS
        for step in steps.values()
    )
    tuner = _learn(moment, queues, memory, steps, for_load)
    recent_peak = _recent_peak(moment, memory, tuner, for_load, is_active)
    # A lost pod's replacement is late however fast it starts.
    is_starting = not signals.has_lost_pods and any(
        pod.state is PodState.STARTING for pod in signals.pods
    )
    is_slow_start = is_starting and moment.startup > policy.target_wait and need.is_overdue
    slow_start_at = now if is_slow_start else memory.slow_start_at

    if not has_work and (not signals.replicas or now - active_at >= policy.longest_idle):
        replicas, why = 0, "There is no work."
        recent_peak = 0
        slow_start_at = -math.inf
    elif need.pods > signals.replicas:
        replicas, why = _grow(need, signals, not_consuming)
    elif need.is_overdue and not need.is_capped:
        replicas, why = signals.replicas, f"{need.why} No pod goes while steps are overdue."
    else:
        # Just after a gap, too little has been seen to justify removing a pod.
        is_just_after_gap = now - memory.watching_since < moment.startup + 4
        peak = signals.replicas if is_just_after_gap else recent_peak
        replicas, why = _shrink(policy, need, signals, peak, is_active)
    replicas, why = _within_bounds(policy, replicas, why)

    memory = Memory(
        supply=supply,
        tuner=tuner,
        at=now,
        watching_since=memory.watching_since,
        active_at=active_at,
        steps=steps,
        recent_peak=recent_peak,
        is_one_at_a_time=is_one_at_a_time,
        slow_start_at=slow_start_at,
    )
    return Decision(
        replicas=replicas,
        why=why,
        memory=memory,
        constraint=_constraint(policy, memory, queues, need, now),
        not_consuming=not_consuming,
        is_active=is_active,
    )


def _after_gap(memory: Memory, signals: Signals, now: float) -> Memory:
    """Nothing is known of the recent past, so the pool is taken to have needed all of its pods."""
    return Memory(
        supply=replace(memory.supply, startup=replace(memory.supply.startup, starts={})),
        tuner=replace(memory.tuner, replay=None, pending={}),
        at=now,
        watching_since=now,
        active_at=now,
        steps=memory.steps,
        recent_peak=signals.replicas,
    )


def _moment(policy: Policy, memory: Memory, supply: Supply, signals: Signals, now: float) -> Moment:
    assert memory.at is not None
    startup = supply.startup.seconds
    return Moment(
        policy=policy,
        signals=signals,
        rule=memory.tuner.rule(policy.target_wait, startup),
        startup=startup,
        per_pod=min(supply.per_pod or policy.concurrency, policy.max_in_flight or math.inf),
        elapsed=max(now - memory.at, 0),
        now=now,
    )


def _has_work(queue: QueueSignals) -> bool:
    can_start = not queue.paused and (queue.waiting or queue.upcoming)
    return bool(queue.active or queue.deferred or can_start)


def _observe(
    moment: Moment, queues: Sequence[QueueSignals], before: Mapping[str, StepMemory]
) -> dict[str, StepMemory]:
    working = [pod for pod in moment.signals.pods if pod.state is PodState.WORKING]
    are_all_idle = bool(working) and not any(pod.in_flight for pod in working)
    steps = {}
    for queue in queues:
        step = before.get(queue.name) or StepMemory()
        is_moving = queue.active or queue.started or queue.foreign
        is_held_back = queue.paused or queue.is_held or queue.deferred
        ignored_since = None
        if are_all_idle and queue.waiting and not (is_moving or is_held_back):
            ignored_since = moment.now if step.ignored_since is None else step.ignored_since
        steps[queue.name] = StepMemory(
            load=step.load.after(queue, moment.elapsed, moment.startup),
            saturation=step.saturation,
            ignored_since=ignored_since,
        )
    return steps


def _learn(
    moment: Moment,
    queues: Sequence[QueueSignals],
    memory: Memory,
    steps: Mapping[str, StepMemory],
    need: Need,
) -> Tuner:
    """Advances the replay, and lets the tuner choose a rule."""
    policy = moment.policy
    basis = basis_of(policy)
    tuner = memory.tuner if memory.tuner.basis == basis else Tuner(basis=basis)
    # Jobs that wait for a pause, a limit or a saturated service would wait under any rule.
    free = [q for q in queues if not (q.paused or q.is_held or steps[q.name].saturation.cap)]
    scores = tuner.scores.with_starts(
        started=sum(queue.started for queue in free),
        late=sum(queue.late for queue in free),
        rounds=moment.elapsed / (moment.startup + policy.target_wait),
    )
    tuner = replace(tuner, scores=scores)
    work = {
        queue.name: Work(
            service=load.service,
            usual=load.usual,
            foreign=load.foreign,
            per_pod=moment.per_pod * queue.batch_size,
        )
        for queue in free
        if (load := steps[queue.name].load).service
    }
    if len(work) > _MAX_REPLAYED_NAMES:
        work = dict(sorted(work.items(), key=lambda each: -each[1].usual)[:_MAX_REPLAYED_NAMES])
    if tuner.replay:
        inputs = ReplayInputs(policy=policy, startup=moment.startup, work=work)
        arrived = {q.name: q.arrived for q in free if q.arrived and q.name in work}
        since = moment.now - (memory.seconds_of_arrivals(moment.now) if arrived else 1)
        return tuner.after(inputs, arrived, since, memory.active_at, moment.now)
    # The replay needs a service time, so it cannot start until a step has finished. Nor does it
    # start during a backlog: no rule caused that, but each would be charged for it.
    if not work or need.is_overdue:
        return tuner
    running = {queue.name: queue.active for queue in free}
    replay = ReplayPools.starting(moment.signals.replicas, memory.recent_peak, running, moment.now)
    return replace(tuner, replay=replay)


def _recent_peak(
    moment: Moment, memory: Memory, tuner: Tuner, need: Need, is_active: bool
) -> float:
    if need.is_capped:
        return need.pods
    if tuner.replay and tuner.followed not in (None, memory.tuner.followed):
        # The pool has just changed its rule. It takes the peak of that rule's simulated pool.
        return float(tuner.replay.recent_peak[tuner.followed])
    # A need that was only a guess is not remembered, so its pods go as soon as they are not needed.
    is_measured = tuner.replay and not need.is_guess
    needed = max(min(need.pods, moment.policy.max_replicas) if is_measured else 0, is_active)
    decay = math.exp(-moment.elapsed / moment.rule.hold_seconds(moment.startup))
    return max(needed, memory.recent_peak * decay)


def _grow(need: Need, signals: Signals, not_consuming: bool) -> tuple[int, str]:
    states = Counter(pod.state for pod in signals.pods if not pod.is_restarting)
    most = need.pods
    if not_consuming:
        most = 0
    elif signals.refused or (states[PodState.STUCK] and not signals.rolling):
        # More pods may be stuck too. But one bad node must not stop a healthy pool from growing.
        most = 2 * states[PodState.WORKING]
    most = max(most, signals.replicas, 1)
    if need.pods <= most:
        return need.pods, need.why
    return most, f"{need.why} Held at {most}, since those asked for are not all working."


def _shrink(
    policy: Policy, need: Need, signals: Signals, recent_peak: float, is_active: bool
) -> tuple[int, str]:
    lately_needed = 0 if need.is_capped else math.floor(recent_peak + 0.5)
    kept = min(max(need.pods, int(is_active), lately_needed), signals.replicas)
    busy = sum(pod.state is PodState.WORKING and pod.in_flight > 0 for pod in signals.pods)
    if need.has_long_steps and min(busy, signals.replicas) > kept:
        why = f"{need.why} Keeping the {count_pods(busy)} with long steps."
        return min(busy, signals.replicas), why
    fewest = max(policy.min_replicas, policy.must_stay_awake)
    if not is_active and kept <= fewest and (fewest or policy.idle_timeout is None):
        return 0, "There is no work."  # `_within_bounds` keeps the fewest, and says why
    if kept > need.pods:
        return kept, f"{need.why} Keeping {kept}, as needed a moment ago."
    if kept:
        return kept, need.why
    return 1, "There is no work. The last pod stays until idleTimeout has passed."


def _within_bounds(policy: Policy, replicas: int, why: str) -> tuple[int, str]:
    if replicas > policy.max_replicas:
        return policy.max_replicas, f"{why} maxReplicas is {policy.max_replicas}."
    if replicas < policy.min_replicas:
        minimum = policy.min_reason or f"minReplicas is {policy.min_replicas}."
        return policy.min_replicas, f"{why} {minimum}"
    if policy.must_stay_awake and not replicas:
        return 1, f"{why} One pod stays, or the engine would refuse to start its workflows."
    return replicas, why


def _constraint(
    policy: Policy, memory: Memory, queues: Sequence[QueueSignals], need: Need, now: float
) -> Constraint | None:
    if paused := [queue.name for queue in queues if queue.paused]:
        return Constraint(
            reason=Reason.QUEUE_PAUSED,
            message=f"The queue of {', '.join(paused)} is paused. Resume it in BullMQ.",
        )
    if need.constraint:
        return need.constraint
    if need.pods > policy.max_replicas and any(queue.waiting for queue in queues):
        return Constraint(
            reason=Reason.MAX_REPLICAS,
            message=f"Meeting targetWait needs more than {count_pods(policy.max_replicas)}. Raise "
            "scaling.maxReplicas, or concurrency.",
        )
    if now - memory.slow_start_at < _SLOW_START_SHOWN_SECONDS:
        return Constraint(
            reason=Reason.STARTUP_EXCEEDS_TARGET,
            message=f"Pods take longer to start than the targetWait of {policy.target_wait:g}s, so "
            "steps were late. Raise scaling.minReplicas or targetWait, or make the pods start "
            "sooner.",
        )
    return None
