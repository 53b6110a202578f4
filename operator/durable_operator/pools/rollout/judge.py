"""Decides whether a candidate is bad, is good, or cannot be judged yet."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from durable_operator.api.rollout import StepEvidence, Tally
from durable_operator.pools.outcomes import NO_OUTCOMES, Outcomes
from durable_operator.pools.rollout.evidence import TOLERATED_FAILURE_FACTOR, Evidence, mean_seconds
from durable_operator.reasons import Reason
from durable_pools.wire.durations import format_duration

# The scores from which a candidate is bad. The evidence is tested each second, and each test is
# another chance of a false alarm, so those tests need a higher score than the single final one.
_BAD_LOG_ODDS = 7
_BAD_AT_END_LOG_ODDS = 5
_DOUBT_LOG_ODDS = 2  # from which a candidate is not yet called good
# A score must stay high for this long, plus two average steps. By then both sides' heartbeats would
# show an outage, and the candidate's failures have had their second attempts.
_SUSPECT_SECONDS = 4
_ENOUGH_STEPS = 100  # on each side, to call a candidate good
_STEPS_WHILE_STUCK = 40  # that the stable release must end while the candidate's first one hangs
_STEPS_TO_LOOK_SLOW = 5  # on each side, before the averages alone can raise a doubt
# A candidate that is in no doubt is judged for at most this part of maxJudgingTime. By default that
# is 4 minutes, which is within the 5 that Helm and Flux wait.
_PATIENCE_FRACTION = 0.4
_SKIPPED_ASLEEP_SECONDS = 60  # a sleeping pool does not wait for a minJudgingTime of up to this
_Z_95 = 1.645  # standard errors, one-sided


@dataclass(frozen=True, slots=True, kw_only=True)
class JudgingSettings:
    share: float  # the fraction of all steps that the candidate is given
    tolerance: float  # the fraction of its steps that the candidate may fail beyond the stable one
    retries: bool  # the candidate's failures run again on the stable release
    has_probation: bool
    max_slowdown: float
    min_seconds: float
    max_seconds: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    is_bad: bool
    reason: Reason
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Judging:
    seconds: float = 0
    steps: Mapping[str, Evidence] = field(default_factory=dict)  # those that have had a job
    suspect_for: Mapping[str, float] = field(default_factory=dict)  # seconds, by step

    @classmethod
    def resumed(cls, seconds: float, totals: Iterable[StepEvidence]) -> "Judging":
        return cls(seconds=seconds, steps={each.step: Evidence.resumed(each) for each in totals})

    def after(
        self,
        candidate: Mapping[str, Outcomes],
        stable: Mapping[str, Outcomes],
        elapsed: float,
        settings: JudgingSettings,
    ) -> "Judging":
        """`candidate` and `stable` have only the steps that both releases serve."""
        steps = {}
        for name in dict.fromkeys((*self.steps, *candidate, *stable)):
            sides = candidate.get(name, NO_OUTCOMES), stable.get(name, NO_OUTCOMES)
            if name in self.steps or any(side.ended or side.running for side in sides):
                before = self.steps.get(name) or Evidence(totals=StepEvidence(step=name))
                steps[name] = before.after(*sides, elapsed, settings.max_slowdown)
        suspect_for = {
            name: self.suspect_for.get(name, -elapsed) + elapsed
            for name, evidence in steps.items()
            if _highest_score(evidence, len(steps), settings)[0] >= _BAD_LOG_ODDS
        }
        return Judging(seconds=self.seconds + elapsed, steps=steps, suspect_for=suspect_for)


def verdict(judging: Judging, settings: JudgingSettings, is_asleep: bool = False) -> Verdict | None:
    steps = judging.steps
    for name, seconds in judging.suspect_for.items():
        if seconds >= _SUSPECT_SECONDS + 2 * mean_seconds(steps[name].totals.stable):
            return _bad_verdict(steps[name], _highest_score(steps[name], 1, settings)[1], settings)
    doubts = doubted(judging, settings)
    has_waited = judging.seconds >= settings.min_seconds
    if has_waited and not doubts and _is_within_tolerance(judging, settings):
        message = f"The new release was not found worse. {_what_is_shown(judging)}"
        return Verdict(is_bad=False, reason=Reason.PASSED, message=message)
    if judging.seconds >= settings.max_seconds:
        cause = f"step {doubts[0]} was still in doubt" if doubts else "there was too little traffic"
        why = f"{cause} after {format_duration(settings.max_seconds)}"
        return final_verdict(judging, settings) or _unjudged(judging, why)
    if doubts or not settings.has_probation:
        return None
    why_now = _why_not_wait(judging, settings, is_asleep)
    return _unjudged(judging, why_now) if why_now else None


def doubted(judging: Judging, settings: JudgingSettings) -> list[str]:
    """The steps that look worse on the candidate, though that may still be chance."""
    return [name for name, evidence in judging.steps.items() if _is_doubted(evidence, settings)]


def final_verdict(judging: Judging, settings: JudgingSettings) -> Verdict | None:
    """For when there will be no more evidence. It is either a bad verdict or none."""
    for evidence in judging.steps.values():
        score, reason = _highest_score(evidence, len(judging.steps), settings)
        if score >= _BAD_AT_END_LOG_ODDS:
            return _bad_verdict(evidence, reason, settings)
        # It is clearly worse, and has not shown that it is only a little worse.
        worse = evidence.failure_score(tolerance=0) - math.log(len(judging.steps))
        if worse >= _BAD_LOG_ODDS and _fails_alone(evidence, settings):
            bad = _bad_verdict(evidence, Reason.STEPS_FAILING, settings)
            unproven = "It was not shown to be within failureTolerance."
            return replace(bad, message=f"{bad.message} {unproven}")
        # With one slot, a candidate that hangs can never show more than one step.
        is_stuck = evidence.hanging and not evidence.totals.candidate.steps
        if is_stuck and evidence.totals.stable.steps >= _STEPS_WHILE_STUCK:
            return _bad_verdict(evidence, Reason.STEPS_HANGING, settings)
    return None


def counts(judging: Judging) -> str:
    candidate, stable = _totals(judging)
    return (
        f"It failed {candidate.failures:,} of {candidate.steps:,} steps, and the stable release "
        f"{stable.failures:,} of {stable.steps:,}."
    )


def _highest_score(
    evidence: Evidence, names: int, settings: JudgingSettings
) -> tuple[float, Reason]:
    """The score is lowered for the number of step names, each of which is a chance of a fluke."""
    score, reason = max(
        (evidence.failure_score(settings.tolerance), Reason.STEPS_FAILING),
        (evidence.totals.slowness, Reason.STEPS_SLOW),
        (evidence.hanging_score, Reason.STEPS_HANGING),
    )
    return score - math.log(names), reason


def _is_doubted(evidence: Evidence, settings: JudgingSettings) -> bool:
    candidate = evidence.totals.candidate
    stable = evidence.totals.stable
    is_compared = min(candidate.steps, stable.steps) >= _STEPS_TO_LOOK_SLOW
    return (
        _highest_score(evidence, 1, settings)[0] >= _DOUBT_LOG_ODDS
        or (is_compared and evidence.is_slower_than(settings.max_slowdown))
        or (evidence.hanging > 0 and stable.steps > 0)
        or _fails_alone(evidence, settings)
    )


def _fails_alone(evidence: Evidence, settings: JudgingSettings) -> bool:
    """Even one failure is a doubt, if the stable release has had none or has passed the input."""
    own = evidence.own_failures
    steps = evidence.totals.candidate.steps
    stable = evidence.totals.stable
    if stable.failures:
        usual = stable.failures / stable.steps
        return settings.retries and own > (usual + settings.tolerance) * steps
    is_compared = settings.retries or stable.steps > 0
    return is_compared and own > 0 and _most_events(own) >= settings.tolerance * steps


def _totals(judging: Judging) -> tuple[Tally, Tally]:
    """The candidate's and the stable release's, so that a rare step cannot delay a promotion."""

    def total(tallies: list[Tally]) -> Tally:
        return Tally(steps=sum(x.steps for x in tallies), failures=sum(x.failures for x in tallies))

    totals = [each.totals for each in judging.steps.values()]
    return total([each.candidate for each in totals]), total([each.stable for each in totals])


def _most_excess(judging: Judging) -> float | None:
    """With 95% confidence, how far at most the candidate's failure rate is above the other's.

    None until both releases have ended enough steps to say.
    """
    candidate, stable = _totals(judging)
    if min(candidate.steps, stable.steps) < _ENOUGH_STEPS:
        return None
    own = sum(each.own_failures for each in judging.steps.values())
    above = (_most_events(own) - own) / candidate.steps
    below = (stable.failures - _fewest_events(stable.failures)) / stable.steps
    by_rates = own / candidate.steps - stable.failures / stable.steps + math.hypot(above, below)
    # An input that has failed on both releases is no part of the excess, whatever the rates say.
    totals = (each.totals for each in judging.steps.values())
    alone = sum(max(each.candidate.failures - each.failed_on_both, 0) for each in totals)
    return max(min(by_rates, _most_events(alone) / candidate.steps), 0)


def _most_events(seen: float) -> float:
    """The upper 95% limit of a Poisson mean, by Byar's approximation: 3 if none has been seen."""
    n = seen + 1
    return n * (1 - 1 / (9 * n) + _Z_95 / (3 * math.sqrt(n))) ** 3


def _fewest_events(seen: float) -> float:
    return seen * (1 - 1 / (9 * seen) - _Z_95 / (3 * math.sqrt(seen))) ** 3 if seen else 0


def _is_within_tolerance(judging: Judging, settings: JudgingSettings) -> bool:
    _, stable = _totals(judging)
    usual = stable.failures / max(stable.steps, 1)
    excess = _most_excess(judging)
    return (
        excess is not None and excess < settings.tolerance + (TOLERATED_FAILURE_FACTOR - 1) * usual
    )


def _why_not_wait(judging: Judging, settings: JudgingSettings, is_asleep: bool) -> str | None:
    """Why a candidate that is in no doubt goes on probation now, and is not judged for longer."""
    seconds = judging.seconds
    has_waited = seconds >= settings.min_seconds
    if is_asleep and (has_waited or settings.min_seconds <= _SKIPPED_ASLEEP_SECONDS):
        return "the pool is asleep"
    patience = _PATIENCE_FRACTION * settings.max_seconds
    if not has_waited or seconds < patience / 4:
        return None
    due = settings.share * sum(side.steps for side in _totals(judging))
    if due * patience < _ENOUGH_STEPS * seconds:
        return "the pool is too quiet"
    return "a verdict would take too long" if seconds >= patience else None


def _unjudged(judging: Judging, why: str) -> Verdict:
    message = f"The new release starts, and was promoted without a verdict: {why}."
    shown = f" {_what_is_shown(judging)}" if judging.steps else ""
    return Verdict(is_bad=False, reason=Reason.NO_EVIDENCE, message=message + shown)


def _what_is_shown(judging: Judging) -> str:
    if (excess := _most_excess(judging)) is None:
        return counts(judging)
    percent = math.ceil(1000 * excess) / 10
    return f"{counts(judging)} With 95% confidence, it fails at most {percent:g}% more of them."


def _bad_verdict(evidence: Evidence, reason: Reason, settings: JudgingSettings) -> Verdict:
    totals = evidence.totals
    candidate = totals.candidate
    stable = totals.stable
    parts = [
        f"Step {totals.step} failed {candidate.failures:,} of {candidate.steps:,} times on the new "
        f"release, and {stable.failures:,} of {stable.steps:,} times on the stable one."
    ]
    if reason is Reason.STEPS_SLOW:
        parts.insert(
            0,
            f"Step {totals.step} takes {format_duration(mean_seconds(candidate))} on the new "
            f"release and {format_duration(mean_seconds(stable))} on the stable one, and "
            f"maxSlowdown is {settings.max_slowdown:g}.",
        )
    elif reason is Reason.STEPS_HANGING:
        limit = format_duration(round(evidence.hanging_after(settings.max_slowdown)))
        parts.insert(
            0,
            f"Step {totals.step} hangs on the new release: {evidence.hanging} of its "
            f"{evidence.running} running steps are older than {limit}, and no stable one has been.",
        )
    if totals.failed_on_both:
        parts.append(f"Inputs that failed on both: {totals.failed_on_both:,}.")
    if totals.commonest_error:
        parts.append(f"The new release's commonest error is {totals.commonest_error}.")
    return Verdict(is_bad=True, reason=reason, message=" ".join(parts))
