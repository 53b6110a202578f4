"""How many pods the jobs of this moment call for, under one rule and within any limits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from durable_operator.reasons import Reason
from durable_operator.scaling.ceilings import most_at_once
from durable_operator.scaling.load import LoadAverages
from durable_operator.scaling.rules import Rule, Work, slots_for_jobs, slots_for_load
from durable_operator.scaling.saturation import Fleet, Saturation
from durable_operator.scaling.signals import PodState, Policy, QueueSignals, Signals

# Until a step has finished, nobody knows how long a backlog will take. It then gets at most this
# many pods, and as many again for each target wait that its oldest job has waited.
_FIRST_GUESS_PODS = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class Constraint:
    """What keeps a pool from meeting its target. It becomes the condition ScalingLimited."""

    reason: Reason
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class StepMemory:
    load: LoadAverages = field(default_factory=LoadAverages)
    saturation: Saturation = field(default_factory=Saturation)
    ignored_since: float | None = None  # since when jobs have waited though every pod is idle


@dataclass(frozen=True, slots=True, kw_only=True)
class Moment:
    """What every part of one decision is given."""

    policy: Policy
    signals: Signals
    rule: Rule
    startup: float
    per_pod: float  # slots for each step name
    elapsed: float  # since the last decision
    now: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Need:
    pods: int
    why: str
    has_long_steps: bool = False  # a pod that was removed would drain for a long time
    is_guess: bool = False  # no step like the running ones has finished
    is_capped: bool = False  # more pods would be idle, or would only slow the steps
    is_overdue: bool = False  # jobs have waited beyond the target, and a pod could take them
    constraint: Constraint | None = None  # saturation, or a limit


def need_of(
    moment: Moment, queues: Sequence[QueueSignals], steps: Mapping[str, StepMemory]
) -> tuple[Need, dict[str, StepMemory]]:
    """Each name has its own slots in a pod, so the pool needs what its neediest name does."""
    needs = []
    steps_after = {}
    total_slots = 0.0
    for queue in queues:
        own, slots, steps_after[queue.name] = _need_of_name(moment, queue, steps[queue.name])
        needs.append(own)
        total_slots += min(slots, own.pods * moment.per_pod)
    need = max(needs, key=lambda each: each.pods)
    if len(needs) == 1:
        return need, steps_after
    shared = moment.policy.max_in_flight
    if shared and (together := math.ceil(total_slots / shared)) > need.pods:
        why = f"{total_slots:.0f} steps at once, {shared} to a pod, need {count_pods(together)}."
        need = replace(need, pods=together, why=why)
    need = replace(
        need,
        has_long_steps=any(each.has_long_steps for each in needs),
        is_overdue=any(each.is_overdue for each in needs),
        constraint=next(filter(None, (each.constraint for each in (need, *needs))), None),
    )
    return need, steps_after


def _need_of_name(
    moment: Moment, queue: QueueSignals, step: StepMemory
) -> tuple[Need, float, StepMemory]:
    """Also returns the slots that the name would fill."""
    policy = moment.policy
    target = policy.target_wait
    spare = moment.rule.spare
    service = step.load.service if step.load.is_service_reliable else None
    per_pod = moment.per_pod * queue.batch_size
    at_once, why = _steps_at_once(moment, queue, step.load, service)
    pods = math.ceil(at_once / per_pod - 1e-9) + spare  # 1e-9 keeps 3.0000000001 from being 4
    why += f", and {count_pods(spare)} to spare" if spare else ""

    allowed, ceiling = most_at_once(queue, service)
    is_limited = allowed / per_pod <= math.ceil(at_once / per_pod) - 1
    is_lowered = allowed / per_pod <= pods - 1  # unlike `is_limited`, this counts spare pods
    if is_lowered:
        pods = math.ceil(allowed / per_pod - 1e-9)
        why = ceiling
    if service is None and queue.age < target / 2:
        guess = max(_FIRST_GUESS_PODS * (1 + queue.oldest / target), moment.signals.replicas)
        pods = min(pods, math.floor(guess))

    is_overdue = queue.oldest > target and not (queue.paused or is_limited or queue.is_held)
    is_long = bool(queue.active) and max(service or 0, queue.age) > moment.startup + target
    awaits_limit = queue.waiting and (is_limited or (queue.is_held and queue.oldest > target))
    need = Need(
        pods=pods,
        why=f"{queue.name} needs {count_pods(pods)}: {why}.",
        has_long_steps=is_long,
        is_guess=service is None,
        is_capped=bool(is_lowered and awaits_limit and not is_long),
        is_overdue=is_overdue,
        constraint=_limit_reached(queue) if awaits_limit else None,
    )
    if policy.detect_saturation and policy.min_replicas < policy.max_replicas:
        fleet = _fleet(moment, pods)
        saturation = step.saturation.after(queue, fleet, is_overdue, moment.elapsed, moment.now)
    else:
        saturation = Saturation()
    slots = min(at_once, allowed) / queue.batch_size
    memory = StepMemory(load=step.load, saturation=saturation, ignored_since=step.ignored_since)
    return _within_saturation(need, queue.name, saturation), slots, memory


def _steps_at_once(
    moment: Moment, queue: QueueSignals, load: LoadAverages, service: float | None
) -> tuple[float, str]:
    """How many steps the rule would run at once, and words to follow "... needs N pods: "."""
    waiting = 0 if queue.paused else queue.waiting + queue.upcoming
    jobs = f"{waiting} waiting and {queue.active} running"
    if queue.paused:
        return queue.active, jobs
    foreign = 0 if service is None else max(load.foreign, queue.foreign if waiting else 0)
    work = Work(
        service=service or math.inf,
        usual=load.usual,
        foreign=foreign,
        per_pod=moment.per_pod * queue.batch_size,
    )
    count = waiting + queue.active + foreign
    target = moment.policy.target_wait
    for_jobs = max(float(slots_for_jobs(moment.rule, count, work, target, moment.startup)), 0)
    for_load = slots_for_load(moment.rule, work, moment.startup)
    if for_load > for_jobs:
        return for_load, f"{load.usual:.3g} steps have lately been running at once"
    return for_jobs, jobs if service is None else f"{jobs}, {service:.3g}s each"


def _fleet(moment: Moment, wanted: int) -> Fleet:
    pods = moment.signals.pods
    return Fleet(
        working=sum(pod.state is PodState.WORKING for pod in pods),
        draining=any(pod.in_flight for pod in pods if pod.state is PodState.DRAINING),
        least=max(moment.policy.min_replicas, 1),
        wanted=min(wanted, moment.policy.max_replicas),
        braked=any(pod.brake in ("ram_ceiling", "cpu_ceiling") for pod in pods),
    )


def _limit_reached(queue: QueueSignals) -> Constraint:
    """Names every limit. Naming only the tightest would rewrite the status each time it changed."""
    limits = ", and ".join(each.why for each in queue.ceilings)
    return Constraint(
        reason=Reason.LIMIT_REACHED,
        message=f"More pods for {queue.name} would be idle: {limits}. If what it calls can take "
        "more, raise the limit in spec.limits.",
    )


def _within_saturation(need: Need, name: str, saturation: Saturation) -> Need:
    cap = saturation.cap
    if cap is None or saturation.reference is None or need.pods <= cap:
        return need
    pace = f"{saturation.reference.throughput:.3g} steps a second"
    if saturation.is_proven:
        why = f"{name} is held to {count_pods(cap)}, since more do no better than {pace}."
        constraint = Constraint(
            reason=Reason.DOWNSTREAM_SATURATED,
            message=f"More pods only make {name} slower: something that it calls is saturated. "
            "Give that more capacity, or set scaling.detectSaturation to false.",
        )
    else:
        why = f"{name} slowed as the pool grew. Trying whether {count_pods(cap)} can do its {pace}."
        constraint = None
    return Need(
        pods=cap, why=why, is_capped=True, is_overdue=need.is_overdue, constraint=constraint
    )


def count_pods(count: int) -> str:
    return f"{count} pod{'s' * (count != 1)}"
