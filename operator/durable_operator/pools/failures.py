"""Notices when a step fails far more often than it usually does.

Each step has a cumulative sum (a CUSUM chart) of the log-odds that its failure rate has risen.
Failures raise the sum, successes lower it, and it never goes below 0.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from durable_operator.api.pool import UsualFailures
from durable_operator.model.objects import Json
from durable_operator.model.problems import find_condition
from durable_operator.pools.outcomes import Outcomes, commonest

_ALARM_LOG_ODDS = 14  # by chance alone, the sum gets there less than once in a million steps
_KNOWN_RATE_STEPS = 200  # after which a rate is known well enough to keep in the status
# The usual rate is a moving average over this window. During an alarm the window is longer, so
# that an outage is not taken for normal, but a rate that lasts for hours does become the usual one.
_USUAL_WINDOW_SECONDS = 3600
_ALARMED_WINDOW_SECONDS = 6 * 3600
_MIN_ALARM_SECONDS = 60
_QUIET_SECONDS = 900  # without a failure, after which an alarm ends even if no step has succeeded
_MAX_NAMED_STEPS = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class _Alarm:
    """The counts when it was raised. Updating them would rewrite the status at each failure."""

    at: float
    ended: int
    failures: int
    usual: float | None  # None if too few steps had been seen to say
    commonest_error: str | None

    def describe(self, step: str) -> str:
        usual = "" if self.usual is None else f", where {self.usual:.1%} is usual"
        error = f" The commonest error is {self.commonest_error}." if self.commonest_error else ""
        return f"Step {step} failed {self.failures:,} times in {self.ended:,}{usual}.{error}"


@dataclass(frozen=True, slots=True, kw_only=True)
class _Chart:
    """One step's usual failure rate, and its sum."""

    # A step with no history starts as if it had failed 5 times in 20, so that a step which often
    # fails by design raises no alarm before its real rate is known.
    usual: float = 0.25
    weight: float = 20  # how many steps `usual` stands for
    at: float
    score: float = 0
    # Since the score was last 0. These join the usual rate only if it gets back to 0 with no alarm.
    ended: int = 0
    failures: int = 0
    errors: Counter[str] = field(default_factory=Counter)
    failed_at: float = 0
    alarm: _Alarm | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Failures:
    steps: Mapping[str, _Chart] = field(default_factory=dict)
    # A new leader has no sums yet. If the condition held under the last leader, its message is
    # repeated unchanged until this one has had time to raise the alarm itself.
    inherited_message: str | None = None
    inherited_until: float = 0

    @classmethod
    def from_status(cls, status: Json, now: float) -> "Failures":
        condition = find_condition(status, "StepsFailing")
        steps = {
            each["step"]: _Chart(usual=_as_rate(each["rate"]), weight=_KNOWN_RATE_STEPS, at=now)
            for each in status.get("usualFailures", ())
        }
        return cls(
            steps=steps,
            inherited_message=condition["message"] if condition.get("status") == "True" else None,
            inherited_until=now + _MIN_ALARM_SECONDS,
        )

    def after(
        self, names: Collection[str], outcomes: Mapping[str, Outcomes], now: float
    ) -> "Failures":
        steps = {name: chart for name, chart in self.steps.items() if name in names}
        for name, new in outcomes.items():
            if new.ended and name in names:
                steps[name] = _after(steps.get(name, _Chart(at=now)), new, now)
        return replace(self, steps=steps)

    def alarm(self, where_to_look: str, now: float) -> str | None:
        """The message of the condition StepsFailing, while it holds."""
        alarms = [
            chart.alarm.describe(name)
            for name, chart in self.steps.items()
            if chart.alarm and now - chart.failed_at < _QUIET_SECONDS
        ]
        if alarms:
            return " ".join(alarms[:_MAX_NAMED_STEPS]) + where_to_look
        return self.inherited_message if now < self.inherited_until else None

    def usual(self) -> list[UsualFailures]:
        return [
            UsualFailures(step=name, rate=round(chart.usual, 3))
            for name, chart in self.steps.items()
            if chart.weight >= _KNOWN_RATE_STEPS
        ]


def _after(chart: _Chart, new: Outcomes, now: float) -> _Chart:
    # The sum weighs a raised rate against a tolerated one. If 2% is usual, those are 12% and 4%.
    tolerated = min(1.5 * chart.usual + 0.01, (1 + chart.usual) / 2)
    raised = min(max(2 * tolerated, tolerated + 0.08), (1 + tolerated) / 2)
    score = chart.score + new.failures * math.log(raised / tolerated)
    score += (new.ended - new.failures) * math.log((1 - raised) / (1 - tolerated))
    elapsed = max(now - chart.at, 0)
    chart = replace(
        chart,
        at=now,
        score=min(max(score, 0), 2 * _ALARM_LOG_ODDS),
        ended=chart.ended + new.ended,
        failures=chart.failures + new.failures,
        errors=commonest(chart.errors + new.errors) if new.errors else chart.errors,
        failed_at=now if new.failures else chart.failed_at,
    )
    if chart.alarm:
        pull = 1 - math.exp(-min(elapsed, _QUIET_SECONDS) / _ALARMED_WINDOW_SECONDS)
        usual = _as_rate(chart.usual + pull * (new.failures / new.ended - chart.usual))
        if not chart.score and now - chart.alarm.at >= _MIN_ALARM_SECONDS:
            return _Chart(usual=usual, weight=chart.weight, at=now)
        return replace(chart, usual=usual)
    if chart.score >= _ALARM_LOG_ODDS:
        alarm = _Alarm(
            at=now,
            ended=chart.ended,
            failures=chart.failures,
            usual=chart.usual if chart.weight >= _KNOWN_RATE_STEPS else None,
            commonest_error=max(chart.errors, key=chart.errors.__getitem__, default=None),
        )
        return replace(chart, alarm=alarm)
    if chart.score:
        return chart
    decayed = chart.weight * math.exp(-elapsed / _USUAL_WINDOW_SECONDS)
    weight = max(decayed, min(chart.weight, _KNOWN_RATE_STEPS))
    usual = (chart.usual * weight + chart.failures) / (weight + chart.ended)
    return _Chart(usual=_as_rate(usual), weight=weight + chart.ended, at=now)


def _as_rate(number: float) -> float:
    """Below 1, so that there is always a higher rate for the sum to weigh."""
    return min(max(number, 0), 0.98)
