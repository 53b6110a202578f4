"""Watches the first steps of a release that was promoted with too little evidence.

No stable release runs beside it, so each step is compared with how often it used to fail. An outage
downstream looks just the same as a bad release. So probation is short, it needs failures that are
far above the usual rate, and it waits a little to see whether they stop.

After a rollback, the same test is applied to the release before. If that fails too, the pool says
so and stays where it is, since going back and forth would help nobody.

An edit of the spec interrupts a probation. A release that has not shown that it works is then set
aside, as a candidate would be, and the release before is the stable one again. Any other becomes
the stable one, since going back would replay its workflows' runs on older code for no reason.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime

from durable_operator.api.rollout import InterruptedProbation, ProbationStatus, StepProbation
from durable_operator.model.problems import Problem, timestamp
from durable_operator.pools import outcomes
from durable_operator.pools.counters import Totals
from durable_operator.pools.fleet import Member
from durable_operator.pools.outcomes import NO_OUTCOMES, Outcomes
from durable_operator.pools.rollout import fields
from durable_operator.pools.rollout.state import RolloutState, Situation
from durable_operator.pools.served import Served
from durable_operator.reasons import Reason
from durable_pools.wire.durations import parse_duration
from durable_pools.wire.share import PROBATION_FAILURES

_ENOUGH_CALLS = 50  # after which a step is no longer on probation
_BAD_LOG_ODDS = 7
_MIN_TOLERATED_RATE = 0.05
_MAX_TOLERATED_RATE = 0.99
# A step that fails too often is given this long to recover, in case the cause is a short outage.
_RECOVERY_SECONDS = 10
_RECOVERED_CALLS = 10  # in a row, which show that it has
# On any release, one input that is too large kills a container each time that the jobs around it
# are halved: 7 times among 64 jobs. This is more than two such inputs cause.
_BAD_OOM_KILLS = 16
_REPORT_SECONDS = 4  # in which a step that has ended is in a heartbeat, and that has been read


def begin(state: RolloutState, situation: Situation, steps: Collection[str]) -> RolloutState:
    """`steps` are those that both releases serve."""
    status = state.status
    assert status is not None
    before = situation.served.steps_of(status.previous_revision)
    watched = []
    for name in sorted(steps):
        usual = before.get(name)
        rate = _tolerated_rate(usual.calls, usual.failures) if usual else _tolerated_rate(0, 0)
        if evidence := state.judging.steps.get(name):
            if evidence.totals.candidate.steps >= _ENOUGH_CALLS:
                continue
            # An outage that began lately shows better in these few calls than in the usual rate.
            stable = evidence.totals.stable
            if stable.failures:
                rate = max(rate, _tolerated_rate(stable.steps, stable.failures))
        watched.append(StepProbation(step=name, tolerated_rate=round(rate, 3)))
    if not (_seconds(situation) and (watched or status.dropped_fields)):
        return state.changed(dropped_fields=None)
    return state.changed(probation=ProbationStatus(steps=watched))


def after_promotion(state: RolloutState, situation: Situation) -> RolloutState:
    status = state.status
    assert status is not None
    if status.probation is None or situation.obstacle:
        return state
    if not _seconds(situation):
        return state.changed(probation=None, dropped_fields=None)
    if problem := fields.problem(status, situation.stable_outcomes):
        return state.moved("RolledBack", problem.reason, problem.message).changed(probation=None)

    now = situation.now
    probation = _counted(status.probation, situation, _new_outcomes(status.probation, situation))
    pods = (member.pod for member in _own_pods(situation) if member.pod.ran_out_of_memory)
    state = replace(state, oom_kills=state.oom_kills | {(pod.name, pod.died) for pod in pods})
    if problem := _memory_problem(len(state.oom_kills), probation):
        return state.moved("RolledBack", problem.reason, problem.message).changed(probation=None)

    failing = [each for each in probation.steps if _fails_too_often(each)]
    since = {each.step: state.failing_since.get(each.step, now) for each in failing}
    for each in failing:
        if now - since[each.step] >= _RECOVERY_SECONDS and not each.successes_in_a_row:
            return _roll_back(state, each)
    state = replace(state, failing_since=since)
    dropped = None if now >= ends_at(probation) else status.dropped_fields
    if probation.steps or dropped:
        return state.changed(probation=probation, dropped_fields=dropped)
    state = state.changed(probation=None, dropped_fields=None)
    if status.reason is Reason.PASSED:
        return state
    message = (
        f"The new release has passed its probation, in which it failed {probation.failures:,} of "
        f"{probation.calls:,} steps."
    )
    return state.moved(status.phase, Reason.PASSED_PROBATION, message)


def after_rollback(state: RolloutState, situation: Situation) -> RolloutState:
    status = state.status
    assert status is not None
    if status.probation is None:
        return state
    probation = _counted(status.probation, situation, situation.current_outcomes)
    if failing := next(filter(_fails_too_often, probation.steps), None):
        message = (
            f"{status.message} The release before has since failed {failing.failures:,} of "
            f"{failing.calls:,} times too, so the cause may be in the inputs, or in something that "
            "the step calls."
        )
        return state.moved("RolledBack", Reason.BOTH_FAILING, message).changed(probation=None)
    return state.changed(probation=probation if probation.steps else None)


def interrupted(state: RolloutState, served: Served) -> InterruptedProbation | None:
    """The probation that an edit of the spec interrupts, or that an earlier edit did."""
    status = state.status
    if status is None or status.probation is None or not state.has_promoted(status.revision):
        return status.interrupted if status else None
    as_candidate = (each.totals.candidate for each in state.judging.steps.values())
    has_succeeded = status.probation.ends_at or any(x.steps > x.failures for x in as_candidate)
    is_untried = status.reason is not Reason.PASSED and (status.dropped_fields or not has_succeeded)
    is_failing = any(_fails_too_often(x) or _has_only_failed(x) for x in status.probation.steps)
    # A pool's first release is not proved, and may not even start.
    can_go_back = status.previous_revision in served.releases
    return InterruptedProbation(
        revision=status.revision,
        previous_revision=status.previous_revision,
        set_aside=can_go_back and bool(is_untried or is_failing),
        probation=status.probation,
        dropped_fields=status.dropped_fields,
    )


def set_aside(state: RolloutState, served: Served) -> str | None:
    """The revision that was promoted, and yet is not the stable one for the next release."""
    found = interrupted(state, served)
    return found.revision if found and found.set_aside else None


def ends_at(probation: ProbationStatus | None) -> float:
    text = probation.ends_at if probation else None
    return datetime.fromisoformat(text).timestamp() if text else math.inf


def next_change_at(state: RolloutState, now: float) -> float:
    """When the verdict may change with no new step, as in a pool that has gone to sleep."""
    ends = ends_at(state.status.probation if state.status else None)
    recoveries = (each + _RECOVERY_SECONDS for each in state.failing_since.values())
    return min((at for at in (ends, *recoveries) if at > now), default=math.inf)


def scale_down_delay(state: RolloutState, now: float) -> float:
    """A pod that goes takes with it its log, and any failures that it has not yet reported."""
    if any(now - each < 2 * _RECOVERY_SECONDS for each in state.failing_since.values()):
        return math.inf  # a rollback may be coming, at which the logs are saved
    return _REPORT_SECONDS if state.status and state.status.probation else 0


def _seconds(situation: Situation) -> float:
    return parse_duration(situation.pool.spec.rollout.probation_time)


def _tolerated_rate(calls: int, failures: float) -> float:
    """A high estimate of the usual rate: 20% with no calls to go by, and 26% for 40 in 200."""
    rate = (failures + 2 * math.sqrt(failures) + 2) / (calls + 10)
    return min(max(rate, _MIN_TOLERATED_RATE), _MAX_TOLERATED_RATE)


def _fails_too_often(step: StepProbation) -> bool:
    """By Chernoff's bound on the chance of so many failures at the tolerated rate."""
    tolerated = step.tolerated_rate
    rate = step.failures / max(step.calls, 1)
    if step.failures < PROBATION_FAILURES or rate < min(2 * tolerated, (1 + tolerated) / 2):
        return False
    score = step.failures * math.log(rate / tolerated)
    if successes := step.calls - step.failures:
        score += successes * math.log((1 - rate) / (1 - tolerated))
    return score >= _BAD_LOG_ODDS


def _own_pods(situation: Situation) -> list[Member]:
    return [m for m in situation.stable_fleet if m.is_current and not m.pod.candidate]


def _memory_problem(kills: int, probation: ProbationStatus) -> Problem | None:
    """A container's counters die with it, so the steps that it has failed may never be counted."""
    successes = probation.calls - probation.failures
    if kills < _BAD_OOM_KILLS or kills <= successes:
        return None
    return Problem(
        reason=Reason.RUNNER_CRASHING,
        message=f"On probation, the new release's containers ran out of memory {kills:,} times, "
        f"and {successes:,} of its steps succeeded. Raise spec.worker.resources.limits.memory, or "
        "lower spec.concurrency.",
    )


def _new_outcomes(probation: ProbationStatus, situation: Situation) -> Mapping[str, Outcomes]:
    """With the steps that ended while no operator led, which only the pods' totals show."""
    new = {name: each.first_attempts() for name, each in situation.current_outcomes.items()}
    totals = outcomes.since(Totals(since=0), _own_pods(situation))
    for step in probation.steps:
        total = totals.get(step.step, NO_OUTCOMES).first_attempts()
        unseen = total.ended - step.calls
        if unseen > new.get(step.step, NO_OUTCOMES).ended:
            failures = min(max(total.failures - step.failures, 0), unseen)
            new[step.step] = replace(total, ended=unseen, failures=failures)
    return new


def _counted(
    probation: ProbationStatus, situation: Situation, new: Mapping[str, Outcomes]
) -> ProbationStatus:
    """With the new calls added, and without the steps whose probation is over."""
    ends = probation.ends_at
    if ends is None and any(each.ended > each.failures for each in new.values()):
        ends = timestamp(situation.now + _seconds(situation))
    is_late = situation.now >= ends_at(probation)
    steps = (_plus(each, new.get(each.step, NO_OUTCOMES)) for each in probation.steps)
    return ProbationStatus(
        ends_at=ends,
        calls=probation.calls + sum(each.ended for each in new.values()),
        failures=probation.failures + sum(each.failures for each in new.values()),
        steps=[each for each in steps if not _has_passed(each, is_late)],
    )


def _plus(step: StepProbation, new: Outcomes) -> StepProbation:
    if not new.ended:
        return step
    return StepProbation(
        step=step.step,
        tolerated_rate=step.tolerated_rate,
        calls=step.calls + new.ended,
        failures=step.failures + new.failures,
        successes_in_a_row=0 if new.failures else step.successes_in_a_row + new.ended,
        latest_error=max(new.errors, key=new.errors.__getitem__, default=step.latest_error),
    )


def _has_passed(step: StepProbation, is_late: bool) -> bool:
    """A step that has done nothing but fail is watched for longer, however seldom it is called."""
    if _fails_too_often(step):
        return step.successes_in_a_row >= (1 if is_late else _RECOVERED_CALLS)
    return step.calls >= _ENOUGH_CALLS or (is_late and not _has_only_failed(step))


def _has_only_failed(step: StepProbation) -> bool:
    return 0 < step.calls == step.failures


def _roll_back(state: RolloutState, step: StepProbation) -> RolloutState:
    message = (
        f"On probation, step {step.step} failed {step.failures:,} of its first {step.calls:,} "
        f"calls, where up to {step.tolerated_rate:.0%} would have been usual."
    )
    if step.latest_error:
        message += f" Its latest error is {step.latest_error}."
    afresh = StepProbation(step=step.step, tolerated_rate=step.tolerated_rate)
    state = state.moved("RolledBack", Reason.STEPS_FAILING, message)
    return state.changed(probation=ProbationStatus(steps=[afresh]))
