"""What is known of one step on the two releases, and how strongly it speaks against the candidate.

Which release gets a job has nothing to do with the job. So if the candidate is as good as the
stable release, it has its share of the failures, of the time and of the longest steps, whatever the
traffic does. Each score is the log-odds against that: a good candidate reaches a score of x with a
chance of about exp(-x) at most. No score assumes anything of how rates or durations are spread.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, replace

from durable_operator.api.rollout import StepEvidence, Tally
from durable_operator.pools.outcomes import Outcomes, commonest

# Steps are compared only with those that ended in the same period, so that an outage or a run of
# long jobs weighs on both sides alike. A period lasts until both sides have ended a step.
_PERIOD = 3  # seconds
_MORE_FAILURES = 1.25  # times the stable's failures is not held against the candidate,
_LEAST_EXCESS = 0.01  # and nor are these extra failures for each step
_STAKE = 0.8  # of the slowness score, on each period
_JITTER = 0.02  # seconds for each step, which a busy node can add on one side alone
_UNSEEN = 2  # seconds that a stable step may run for without a heartbeat showing it


@dataclass(frozen=True, slots=True)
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
        """A bet that the candidate's share of the time is above its share of the steps."""
        candidate, stable = self.candidate, self.stable
        own = candidate.seconds / max_slowdown + _JITTER * candidate.steps
        of_time = own / (own + stable.seconds + _JITTER * stable.steps)
        of_steps = candidate.steps / (candidate.steps + stable.steps)
        return math.log(1 - _STAKE + _STAKE * of_time / of_steps)


@dataclass(frozen=True, slots=True)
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
        return cls(totals, Counter({error: totals.candidate.failures} if error else {}))

    def after(
        self, candidate: Outcomes, stable: Outcomes, elapsed: float, max_slowdown: float
    ) -> "Evidence":
        totals = self.totals
        period = _Period(
            self.period.seconds + elapsed,
            self.period.started + candidate.started,
            _plus(self.period.candidate, candidate),
            _plus(self.period.stable, stable),
        )
        errors = commonest(self.errors + candidate.errors) if candidate.errors else self.errors
        changes = {
            "candidate": _plus(totals.candidate, candidate),
            "stable": _plus(totals.stable, stable),
            "failed_on_both": totals.failed_on_both + stable.repeats_failed,
            "longest_stable_seconds": max((totals.longest_stable_seconds, *stable.ages)),
            "commonest_error": max(errors, key=errors.__getitem__, default=None),
        }
        if period.seconds >= _PERIOD and period.candidate.steps and period.stable.steps:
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
        return max_slowdown * (self.totals.longest_stable_seconds + _UNSEEN)

    @property
    def own_failures(self) -> float:
        """The candidate's failures, less any bad luck in inputs that fail on both releases."""
        candidate, stable = self.totals.candidate, self.totals.stable
        on_both = min(self.totals.failed_on_both, candidate.failures)
        usual = candidate.steps * stable.failures / max(stable.steps, 1)
        return candidate.failures - max(on_both - usual, 0)

    @property
    def failure_score(self) -> float:
        """Chernoff's bound on the chance that so many of all the failures are the candidate's."""
        stable, own = self.totals.stable, self.own_failures
        exposed, failures = self.totals.candidate.steps + self.running, own + stable.failures
        if not (own and stable.steps):
            return 0
        if own / exposed - stable.failures / stable.steps < _LEAST_EXCESS:
            return 0
        # The sum over periods allows for a share that has varied. The totals allow for one
        # side's heartbeat showing an outage a period before the other's does.
        by_period = (self.totals.expected_failures + self.period.expected_failures) / failures
        fair = max(by_period, exposed / (exposed + stable.steps))
        fair = _MORE_FAILURES * fair / (_MORE_FAILURES * fair + 1 - fair)
        if own / failures <= fair:
            return 0
        score = own * math.log(own / failures / fair)
        if stable.failures:
            score += stable.failures * math.log(stable.failures / failures / (1 - fair))
        return score

    @property
    def hanging_score(self) -> float:
        """From the chance that the longest steps of all are every one the candidate's."""
        own = self.totals.candidate.steps + self.running
        both = own + self.totals.stable.steps
        return sum(math.log((both - n) / (own - n)) for n in range(min(self.hanging, own)))

    def is_slower_than(self, max_slowdown: float) -> bool:
        """Going by the averages alone, which may be chance."""
        candidate, stable = self.totals.candidate, self.totals.stable
        return mean_seconds(candidate) > max_slowdown * (mean_seconds(stable) + _JITTER)


def mean_seconds(tally: Tally) -> float:
    return tally.seconds / max(tally.steps, 1)


def _plus(tally: Tally, news: Outcomes) -> Tally:
    """Second attempts are left out: they are the inputs that are likeliest to fail."""
    if not news.ended:
        return tally
    return Tally(
        steps=tally.steps + news.ended - news.repeats,
        failures=tally.failures + news.failures - news.repeats_failed,
        seconds=round(tally.seconds + news.seconds, 3),
    )
