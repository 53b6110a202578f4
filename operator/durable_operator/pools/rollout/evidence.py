"""What is known of one step on the two releases, and how strongly it speaks against the candidate.

Which release gets a job has nothing to do with the job. So if the candidate is as good as the
stable release, it has only its share of the failures, of the time and of the longest steps,
whatever the traffic does. Each score is the log-odds that it has more than its share: a good
candidate reaches a score of x with a chance of at most about exp(-x). No score assumes that rates
or durations have any particular distribution.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, replace

from durable_operator.api.rollout import StepEvidence, Tally
from durable_operator.pools.outcomes import Outcomes, commonest

# Steps are compared only with those that ended in the same period, so that an outage or a run of
# long jobs weighs on both sides alike. A period lasts until both sides have ended a step.
_MIN_PERIOD_SECONDS = 3
# Whatever the pool's failureTolerance, the candidate may fail this many times as often as the
# stable release without that counting against it.
TOLERATED_FAILURE_FACTOR = 1.25
_STAKE_FRACTION = 0.8  # see `_Period.slowness`
_JITTER_SECONDS = 0.02  # that a busy node can add to each step on one side alone
_UNSEEN_SECONDS = 2  # for which a stable step can run without any heartbeat showing it


@dataclass(frozen=True, slots=True, kw_only=True)
class _Period:
    """The period that has not ended yet."""

    seconds: float = 0
    started: int = 0  # by the candidate
    candidate: Tally = field(default_factory=Tally)
    stable: Tally = field(default_factory=Tally)

    @property
    def expected_failures(self) -> float:
        # Failures often end sooner than successes, so a step counts from when it starts.
        exposed = max(self.started, self.candidate.steps)
        failures = self.candidate.failures + self.stable.failures
        return failures * exposed / (exposed + self.stable.steps) if failures else 0

    def slowness(self, max_slowdown: float) -> float:
        """This period's term of the slowness score, which is a test by betting (a martingale).

        Each period stakes 80% of the winnings so far on the candidate's share of the time being
        above its share of the steps. The score is the logarithm of the winnings. With 20% of the
        time and 10% of the steps, they grow by 0.2 + 0.8 * 2 = 1.8 times.
        """
        candidate = self.candidate
        stable = self.stable
        own = candidate.seconds / max_slowdown + _JITTER_SECONDS * candidate.steps
        of_time = own / (own + stable.seconds + _JITTER_SECONDS * stable.steps)
        of_steps = candidate.steps / (candidate.steps + stable.steps)
        return math.log(1 - _STAKE_FRACTION + _STAKE_FRACTION * of_time / of_steps)


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    totals: StepEvidence  # the part that the status keeps for the next leader
    errors: Counter[str] = field(default_factory=Counter)  # the candidate's, by type
    running: int = 0  # on the candidate, as of the last reading
    hanging: int = 0  # of those, how many have run for longer than `hanging_after`
    stable_running: int = 0
    period: _Period = _Period()

    @classmethod
    def resumed(cls, totals: StepEvidence) -> "Evidence":
        error = totals.commonest_error
        return cls(
            totals=totals, errors=Counter({error: totals.candidate.failures} if error else {})
        )

    def after(
        self, candidate: Outcomes, stable: Outcomes, elapsed: float, max_slowdown: float
    ) -> "Evidence":
        totals = self.totals
        period = _Period(
            seconds=self.period.seconds + elapsed,
            started=self.period.started + candidate.started,
            candidate=_plus(self.period.candidate, candidate),
            stable=_plus(self.period.stable, stable),
        )
        errors = commonest(self.errors + candidate.errors) if candidate.errors else self.errors
        changes = {
            "candidate": _plus(totals.candidate, candidate),
            "stable": _plus(totals.stable, stable),
            "failed_on_both": totals.failed_on_both + stable.repeats_failed,
            "longest_stable_seconds": max((totals.longest_stable_seconds, *stable.ages)),
            "commonest_error": max(errors, key=errors.__getitem__, default=None),
        }
        if period.seconds >= _MIN_PERIOD_SECONDS and period.candidate.steps and period.stable.steps:
            expected = totals.expected_failures + period.expected_failures
            slowness = max(totals.slowness + period.slowness(max_slowdown), 0)
            changes |= {"expected_failures": round(expected, 4), "slowness": round(slowness, 4)}
            period = _Period()
        totals = totals.model_copy(update=changes)
        after = replace(self, totals=totals, errors=errors, period=period)
        hanging = sum(age > after.hanging_after(max_slowdown) for age in candidate.ages)
        return replace(
            after, running=candidate.running, hanging=hanging, stable_running=stable.running
        )

    def hanging_after(self, max_slowdown: float) -> float:
        return max_slowdown * (self.totals.longest_stable_seconds + _UNSEEN_SECONDS)

    @property
    def own_failures(self) -> float:
        """The candidate's failures, less any excess of inputs that fail on both releases."""
        candidate = self.totals.candidate
        stable = self.totals.stable
        on_both = min(self.totals.failed_on_both, candidate.failures)
        usual = candidate.steps * stable.failures / max(stable.steps, 1)
        return candidate.failures - max(on_both - usual, 0)

    def failure_score(self, tolerance: float) -> float:
        """Chernoff's bound on the chance that so many of all the failures are the candidate's."""
        stable = self.totals.stable
        own = self.own_failures
        exposed = self.totals.candidate.steps + self.running
        failures = own + stable.failures
        if not (own and stable.steps):
            return 0
        if own / exposed - stable.failures / stable.steps < tolerance:
            return 0
        # The candidate's fair share of the failures is the higher of two estimates. The sum over
        # periods is right when its share of the steps has varied. The totals are right when one
        # side's heartbeat shows an outage a period before the other's does.
        by_period = (self.totals.expected_failures + self.period.expected_failures) / failures
        fair = max(by_period, exposed / (exposed + stable.steps))
        fair = TOLERATED_FAILURE_FACTOR * fair / (TOLERATED_FAILURE_FACTOR * fair + 1 - fair)
        if own / failures <= fair:
            return 0
        score = own * math.log(own / failures / fair)
        if stable.failures:
            score += stable.failures * math.log(stable.failures / failures / (1 - fair))
        return score

    @property
    def hanging_score(self) -> float:
        """From the chance that the `hanging` longest steps would all be the candidate's by luck."""
        own = self.totals.candidate.steps + self.running
        both = own + self.totals.stable.steps
        return sum(math.log((both - n) / (own - n)) for n in range(min(self.hanging, own)))

    def is_slower_than(self, max_slowdown: float) -> bool:
        """Going by the averages alone, which may be chance."""
        allowed = max_slowdown * (mean_seconds(self.totals.stable) + _JITTER_SECONDS)
        return mean_seconds(self.totals.candidate) > allowed


def mean_seconds(tally: Tally) -> float:
    return tally.seconds / max(tally.steps, 1)


def _plus(tally: Tally, new: Outcomes) -> Tally:
    """Second attempts are left out: they are the inputs that are likeliest to fail."""
    if not new.ended:
        return tally
    return Tally(
        steps=tally.steps + new.ended - new.repeats,
        failures=tally.failures + new.failures - new.repeats_failed,
        seconds=round(tally.seconds + new.seconds, 3),
    )
