"""Decides whether a candidate is bad, is good, or cannot be judged yet."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from durable_operator.api.rollout import StepEvidence
from durable_operator.pools.outcomes import Outcomes
from durable_operator.pools.rollout.evidence import Evidence, mean_seconds
from durable_pools.wire.durations import format_duration

# Scores, as log-odds. The evidence is looked at each second, so it takes more to condemn on one of
# those looks than on the last.
_CONDEMN = 7
_CONDEMN_AT_LAST = 5
_DOUBT = 2  # from which a candidate is not yet called good
# A score must last this many seconds, and two average steps, to condemn. By then both sides'
# heartbeats show an outage, and the candidate's failures have had their second attempts.
_LASTING = 4
_ENOUGH_STEPS = 100  # on each side, to call a candidate good
_STEPS_WHILE_STUCK = 40  # that the stable release ends while the candidate's first one hangs
_MOST_EXCESS = 0.05  # extra failures for each step, which a good candidate is shown to be under
_SURE = 1.645  # standard errors, for 95%


@dataclass(frozen=True, slots=True)
class Rules:
    max_slowdown: float
    min_seconds: float
    max_seconds: float


class Verdict(NamedTuple):
    is_bad: bool
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Judging:
    seconds: float = 0
    steps: Mapping[str, Evidence] = field(default_factory=dict)  # those that have had a job
    suspect_for: Mapping[str, float] = field(default_factory=dict)  # seconds, by step

    @classmethod
    def resumed(cls, seconds: float, totals: Iterable[StepEvidence]) -> "Judging":
        return cls(seconds, {each.step: Evidence.resumed(each) for each in totals})

    def after(
        self,
        candidate: Mapping[str, Outcomes],
        stable: Mapping[str, Outcomes],
        elapsed: float,
        rules: Rules,
    ) -> "Judging":
        """`candidate` and `stable` have only the steps that both releases serve."""
        steps = {}
        for name in dict.fromkeys((*self.steps, *candidate, *stable)):
            sides = candidate.get(name, Outcomes()), stable.get(name, Outcomes())
            if name in self.steps or any(side.ended or side.running for side in sides):
                before = self.steps.get(name) or Evidence(StepEvidence(step=name))
                steps[name] = before.after(*sides, elapsed, rules.max_slowdown)
        suspect_for = {
            name: self.suspect_for.get(name, -elapsed) + elapsed
            for name, evidence in steps.items()
            if _worst(evidence, len(steps))[0] >= _CONDEMN
        }
        return Judging(self.seconds + elapsed, steps, suspect_for)


def verdict(judging: Judging, rules: Rules) -> Verdict | None:
    steps = judging.steps
    for name, seconds in judging.suspect_for.items():
        if seconds >= _LASTING + 2 * mean_seconds(steps[name].totals.stable):
            return _condemn(steps[name], _worst(steps[name], 1)[1], rules)
    if judging.seconds >= rules.min_seconds and _is_good(judging, rules):
        return Verdict(False, "Passed", f"The new release is as good. {counts(judging)}")
    if judging.seconds >= rules.max_seconds:
        return last_look(judging, rules) or Verdict(
            False,
            "NoEvidence",
            f"The new release was promoted with no evidence that it is good: there was too little "
            f"traffic in {format_duration(rules.max_seconds)} to tell. {counts(judging)}",
        )
    return None


def last_look(judging: Judging, rules: Rules) -> Verdict | None:
    """For when there will be no more evidence. It can only condemn."""
    for evidence in judging.steps.values():
        score, reason = _worst(evidence, len(judging.steps))
        if score >= _CONDEMN_AT_LAST:
            return _condemn(evidence, reason, rules)
        # With one slot, a candidate that hangs can never show more than one step.
        is_stuck = evidence.hanging and not evidence.totals.candidate.steps
        if is_stuck and evidence.totals.stable.steps >= _STEPS_WHILE_STUCK:
            return _condemn(evidence, "StepsHanging", rules)
    return None


def counts(judging: Judging) -> str:
    totals = [each.totals for each in judging.steps.values()]
    return (
        f"It failed {sum(each.candidate.failures for each in totals):,} of "
        f"{sum(each.candidate.steps for each in totals):,} steps, and the stable release "
        f"{sum(each.stable.failures for each in totals):,} of "
        f"{sum(each.stable.steps for each in totals):,}."
    )


def _worst(evidence: Evidence, names: int) -> tuple[float, str]:
    """The highest score and its reason. The more names a pool has, the likelier a fluke is."""
    score, reason = max(
        (evidence.failure_score, "StepsFailing"),
        (evidence.totals.slowness, "StepsSlow"),
        (evidence.hanging_score, "StepsHanging"),
    )
    return score - math.log(names), reason


def _is_good(judging: Judging, rules: Rules) -> bool:
    """No step is in doubt, and there are enough of them in all. A rare one holds nothing up."""
    steps = judging.steps.values()
    own = sum(each.totals.candidate.steps for each in steps)
    theirs = sum(each.totals.stable.steps for each in steps)
    if min(own, theirs) < _ENOUGH_STEPS:
        return False
    for each in steps:
        is_slow = each.totals.candidate.steps >= 20 and each.is_slower_than(rules.max_slowdown)
        if is_slow or _worst(each, 1)[0] >= _DOUBT:
            return False
    own_failures = sum(each.own_failures for each in steps)
    their_failures = sum(each.totals.stable.failures for each in steps)
    rate = (own_failures + their_failures + 1) / (own + theirs + 2)
    error = math.sqrt(rate * (1 - rate) * (1 / own + 1 / theirs))
    return own_failures / own - their_failures / theirs + _SURE * error < _MOST_EXCESS


def _condemn(evidence: Evidence, reason: str, rules: Rules) -> Verdict:
    totals = evidence.totals
    candidate, stable = totals.candidate, totals.stable
    parts = [
        f"Step {totals.step} failed {candidate.failures:,} of {candidate.steps:,} times on the new "
        f"release, and {stable.failures:,} of {stable.steps:,} times on the stable one."
    ]
    if reason == "StepsSlow":
        parts.insert(
            0,
            f"Step {totals.step} takes {format_duration(mean_seconds(candidate))} on the new "
            f"release and {format_duration(mean_seconds(stable))} on the stable one, and "
            f"maxSlowdown is {rules.max_slowdown:g}.",
        )
    elif reason == "StepsHanging":
        limit = format_duration(round(evidence.hanging_after(rules.max_slowdown)))
        parts.insert(
            0,
            f"Step {totals.step} hangs on the new release: {evidence.hanging} of its "
            f"{evidence.running} running steps are older than {limit}, and no stable one has been.",
        )
    if totals.failed_on_both:
        parts.append(f"Inputs that failed on both: {totals.failed_on_both:,}.")
    if totals.commonest_error:
        parts.append(f"The new release's commonest error is {totals.commonest_error}.")
    return Verdict(True, reason, " ".join(parts))
