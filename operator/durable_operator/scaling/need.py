"""How many pods the jobs of this moment call for, under one rule and within any limits."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from durable_operator.scaling.ceilings import most_at_once
from durable_operator.scaling.load import Load
from durable_operator.scaling.rules import Rule, Work, slots_for_jobs, slots_for_load
from durable_operator.scaling.saturation import Fleet, Saturation
from durable_operator.scaling.signals import PodState, Policy, QueueSignals, Signals

_BLIND_PODS = 8  # until a step has finished, and more the longer that jobs wait

Limit = tuple[str, str]  # a ScalingLimited reason and its message


class StepMemory(NamedTuple):
    load: Load = Load()
    saturation: Saturation = Saturation()
    ignored_since: float | None = None  # jobs have waited, with idle pods to take them


class Moment(NamedTuple):
    policy: Policy
    signals: Signals
    rule: Rule
    startup: float
    per_pod: float  # slots for each step name
    elapsed: float
    now: float


class Need(NamedTuple):
    pods: int
    reason: str
    spare_busy: bool  # the steps in flight are too long to wait for
    guessed: bool  # no step like these has finished
    capped: bool = False  # more pods would be idle, or would only slow the steps
    limited: Limit | None = None  # by saturation, or by a fleet-wide limit
    is_overdue: bool = False  # jobs have waited beyond the target, and a pod could take them


def need_of(
    moment: Moment, queues: Sequence[QueueSignals], steps: Mapping[str, StepMemory]
) -> tuple[Need, dict[str, StepMemory]]:
    needs, after, total = [], {}, 0.0
    for queue in queues:
        own, slots, after[queue.name] = _need_of_name(moment, queue, steps[queue.name])
        needs.append(own)
        total += min(slots, own.pods * moment.per_pod)
    need = max(needs, key=lambda each: each.pods)
    if len(needs) == 1:
        return need, after
    shared = moment.policy.max_in_flight
    if shared and (together := math.ceil(total / shared)) > need.pods:
        reason = f"{total:.0f} steps at once, {shared} to a pod, need {count_pods(together)}."
        need = need._replace(pods=together, reason=reason)
    need = need._replace(
        spare_busy=any(each.spare_busy for each in needs),
        is_overdue=any(each.is_overdue for each in needs),
        limited=next(filter(None, (each.limited for each in (need, *needs))), None),
    )
    return need, after


def _need_of_name(
    moment: Moment, queue: QueueSignals, step: StepMemory
) -> tuple[Need, float, StepMemory]:
    """Also returns the slots that the name would fill."""
    policy, rule, target = moment.policy, moment.rule, moment.policy.target_wait
    service = step.load.service if step.load.is_familiar else None
    per_pod = moment.per_pod * queue.batch_size
    at_once, why = _steps_at_once(moment, queue, step.load, service)
    pods = math.ceil(at_once / per_pod - 1e-9) + rule.spare
    why += f", and {count_pods(rule.spare)} to spare" if rule.spare else ""

    most, ceiling = most_at_once(queue, service)
    is_limited = most / per_pod <= math.ceil(at_once / per_pod) - 1
    if is_capped := most / per_pod <= pods - 1:
        pods, why = math.ceil(most / per_pod - 1e-9), ceiling
    if service is None and queue.age < target / 2:
        guess = max(_BLIND_PODS * (1 + queue.oldest / target), moment.signals.replicas)
        pods = min(pods, math.floor(guess))

    is_overdue = queue.oldest > target and not (queue.paused or is_limited or queue.is_held)
    is_long = bool(queue.active) and max(service or 0, queue.age) > moment.startup + target
    awaits_limit = queue.waiting and (is_limited or (queue.is_held and queue.oldest > target))
    need = Need(
        pods,
        f"{queue.name} needs {count_pods(pods)}: {why}.",
        is_long,
        guessed=service is None,
        capped=bool(is_capped and awaits_limit and not is_long),
        limited=_limit_reached(queue) if awaits_limit else None,
        is_overdue=is_overdue,
    )
    saturation = Saturation()
    if policy.detect_saturation and policy.min_replicas < policy.max_replicas:
        fleet = _fleet(moment, pods)
        saturation = step.saturation.after(queue, fleet, is_overdue, moment.elapsed, moment.now)
    slots = min(at_once, most) / queue.batch_size
    need = _saturated(need, queue.name, saturation)
    return need, slots, StepMemory(step.load, saturation, step.ignored_since)


def _steps_at_once(
    moment: Moment, queue: QueueSignals, load: Load, service: float | None
) -> tuple[float, str]:
    """With words that complete "... needs N pods: "."""
    waiting = 0 if queue.paused else queue.waiting + queue.upcoming
    jobs = f"{waiting} waiting and {queue.active} running"
    if queue.paused:
        return queue.active, jobs
    foreign = 0 if service is None else max(load.foreign, queue.foreign if waiting else 0)
    work = Work(service or math.inf, load.usual, foreign, moment.per_pod * queue.batch_size)
    count, target = waiting + queue.active + foreign, moment.policy.target_wait
    for_jobs = float(slots_for_jobs(moment.rule, count, work, target, moment.startup))
    if (for_load := slots_for_load(moment.rule, work, moment.startup)) > max(for_jobs, 0):
        return for_load, f"{load.usual:.3g} steps have lately been running at once"
    return max(for_jobs, 0), jobs if service is None else f"{jobs}, {service:.3g}s each"


def _fleet(moment: Moment, wanted: int) -> Fleet:
    policy, pods = moment.policy, moment.signals.pods
    return Fleet(
        sum(pod.state is PodState.WORKING for pod in pods),
        any(pod.in_flight for pod in pods if pod.state is PodState.DRAINING),
        max(policy.min_replicas, 1),
        min(wanted, policy.max_replicas),
        any(pod.brake in ("ram_ceiling", "cpu_ceiling") for pod in pods),
    )


def _limit_reached(queue: QueueSignals) -> Limit:
    """It names every limit, or the message would change with whichever is tightest just now."""
    limits = ", and ".join(each.why for each in queue.ceilings)
    return "LimitReached", (
        f"More pods for {queue.name} would be idle: {limits}. If what it calls can take more, "
        "raise the limit in spec.limits."
    )


def _saturated(need: Need, name: str, saturation: Saturation) -> Need:
    cap, known = saturation.cap, saturation.reference
    if cap is None or known is None or need.pods <= cap:
        return need
    pace, pods = f"{known.throughput:.3g} steps a second", count_pods(cap)
    if not saturation.is_proven:
        reason = f"{name} slowed as the pool grew. Trying whether {pods} can do its {pace}."
        return Need(cap, reason, False, False, True, None, need.is_overdue)
    message = (
        f"More pods only make {name} slower: something that it calls is saturated. Give that more "
        "capacity, or set scaling.detectSaturation to false."
    )
    reason = f"{name} is held to {pods}, since more do no better than {pace}."
    return Need(cap, reason, False, False, True, ("DownstreamSaturated", message), need.is_overdue)


def count_pods(count: int) -> str:
    return f"{count} pod{'s' * (count != 1)}"
