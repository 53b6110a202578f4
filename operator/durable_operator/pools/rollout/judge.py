"""Decides whether a candidate is bad, is good, or cannot be judged yet."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from durable_operator.api.rollout import StepEvidence
from durable_operator.pools.outcomes import NO_OUTCOMES, Outcomes
from durable_operator.pools.rollout.evidence import Evidence, mean_seconds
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
# A good candidate must be shown, with 95% confidence, to fail under this fraction of steps more.
_MAX_EXCESS_FRACTION = 0.05
_Z_95 = 1.645  # standard errors, one-sided


@dataclass(frozen=True, slots=True, kw_only=True)
class JudgingSettings:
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
            if _highest_score(evidence, len(steps))[0] >= _BAD_LOG_ODDS
        }
        return Judging(seconds=self.seconds + elapsed, steps=steps, suspect_for=suspect_for)


def verdict(judging: Judging, settings: JudgingSettings) -> Verdict | None:
    steps = judging.steps
    for name, seconds in judging.suspect_for.items():
        if seconds >= _SUSPECT_SECONDS + 2 * mean_seconds(steps[name].totals.stable):
            return _bad_verdict(steps[name], _highest_score(steps[name], 1)[1], settings)
    if judging.seconds >= settings.min_seconds and _is_good(judging, settings):
        return Verdict(
            is_bad=False,
            reason=Reason.PASSED,
            message=f"The new release is as good. {counts(judging)}",
        )
    if judging.seconds >= settings.max_seconds:
        return final_verdict(judging, settings) or Verdict(
            is_bad=False,
            reason=Reason.NO_EVIDENCE,
            message="The new release was promoted with no evidence that it is good: there was "
            f"too little traffic in {format_duration(settings.max_seconds)} to tell. "
            f"{counts(judging)}",
        )
    return None


def final_verdict(judging: Judging, settings: JudgingSettings) -> Verdict | None:
    """For when there will be no more evidence. It is either a bad verdict or none."""
    for evidence in judging.steps.values():
        score, reason = _highest_score(evidence, len(judging.steps))
        if score >= _BAD_AT_END_LOG_ODDS:
            return _bad_verdict(evidence, reason, settings)
        # With one slot, a candidate that hangs can never show more than one step.
        is_stuck = evidence.hanging and not evidence.totals.candidate.steps
        if is_stuck and evidence.totals.stable.steps >= _STEPS_WHILE_STUCK:
            return _bad_verdict(evidence, Reason.STEPS_HANGING, settings)
    return None


def counts(judging: Judging) -> str:
    totals = [each.totals for each in judging.steps.values()]
    return (
        f"It failed {sum(each.candidate.failures for each in totals):,} of "
        f"{sum(each.candidate.steps for each in totals):,} steps, and the stable release "
        f"{sum(each.stable.failures for each in totals):,} of "
        f"{sum(each.stable.steps for each in totals):,}."
    )


def _highest_score(evidence: Evidence, names: int) -> tuple[float, Reason]:
    """The score is lowered for the number of step names, each of which is a chance of a fluke."""
    score, reason = max(
        (evidence.failure_score, Reason.STEPS_FAILING),
        (evidence.totals.slowness, Reason.STEPS_SLOW),
        (evidence.hanging_score, Reason.STEPS_HANGING),
    )
    return score - math.log(names), reason


def _is_good(judging: Judging, settings: JudgingSettings) -> bool:
    """Steps are counted over all names together, so that a rare name cannot delay a promotion."""
    steps = judging.steps.values()
    own = sum(each.totals.candidate.steps for each in steps)
    theirs = sum(each.totals.stable.steps for each in steps)
    if min(own, theirs) < _ENOUGH_STEPS:
        return False
    for each in steps:
        is_slow = each.totals.candidate.steps >= 20 and each.is_slower_than(settings.max_slowdown)
        if is_slow or _highest_score(each, 1)[0] >= _DOUBT_LOG_ODDS:
            return False
    own_failures = sum(each.own_failures for each in steps)
    their_failures = sum(each.totals.stable.failures for each in steps)
    rate = (own_failures + their_failures + 1) / (own + theirs + 2)
    error = math.sqrt(rate * (1 - rate) * (1 / own + 1 / theirs))
    return own_failures / own - their_failures / theirs + _Z_95 * error < _MAX_EXCESS_FRACTION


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
