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
from durable_operator.model.problems import find
from durable_operator.pools.outcomes import Outcomes, commonest

_ALARM = 14  # log-odds. By chance alone, the sum gets there less than once in a million steps.
_KNOWN = 200  # steps, after which a rate is known well enough to keep in the status
# Seconds.
_MEMORY = 3600  # of the usual rate
_MEMORY_WHILE_FAILING = 6 * 3600  # so that a lasting rate does become the usual one
_AT_LEAST = 60  # for which the condition holds
_QUIET = 900  # without a failure, after which it ends even if nothing has succeeded


@dataclass(frozen=True, slots=True)
class _Step:
    # A step with no history is given the benefit of the doubt, worth 20 steps.
    usual: float = 0.25
    weight: float = 20
    at: float = 0
    score: float = 0
    # Since the score left 0. These count towards the usual rate only if it falls back unalarmed.
    ended: int = 0
    failures: int = 0
    errors: Counter[str] = field(default_factory=Counter)
    failed_at: float = 0
    alarm: str | None = None
    alarmed_at: float = 0


@dataclass(frozen=True, slots=True)
class Failures:
    steps: Mapping[str, _Step] = field(default_factory=dict)
    # An earlier leader's message, and when this one will have had time to form its own view.
    inherited: tuple[str, float] = ("", 0)

    @classmethod
    def from_status(cls, status: Json, now: float) -> "Failures":
        known = status.get("usualFailures", ())
        condition = find(status, "StepsFailing")
        alarm = condition.get("message", "").partition(" See: ")[0]
        return cls(
            {each["step"]: _Step(_as_rate(each["rate"]), _KNOWN, now) for each in known},
            (alarm, now + _AT_LEAST) if condition.get("status") == "True" else ("", 0),
        )

    def after(self, names: Collection[str], news: Mapping[str, Outcomes], now: float) -> "Failures":
        steps = {name: step for name, step in self.steps.items() if name in names}
        for name, outcomes in news.items():
            if outcomes.ended and name in names:
                steps[name] = _after(name, steps.get(name, _Step(at=now)), outcomes, now)
        return replace(self, steps=steps)

    def alarm(self, now: float) -> str | None:
        """The condition's message, while it holds."""
        alarms = [s.alarm for s in self.steps.values() if s.alarm and now - s.failed_at < _QUIET]
        message, until = self.inherited
        return " ".join(alarms[:3]) or (message if now < until else None)

    def usual(self) -> list[UsualFailures]:
        known = ((name, step) for name, step in self.steps.items() if step.weight >= _KNOWN)
        return [UsualFailures(step=name, rate=round(step.usual, 3)) for name, step in known]


def _after(name: str, step: _Step, news: Outcomes, now: float) -> _Step:
    # With 2% usual, the sum weighs 12% against 4%: a rate that has only doubled is tolerated.
    tolerated = min(1.5 * step.usual + 0.01, (1 + step.usual) / 2)
    raised = min(max(2 * tolerated, tolerated + 0.08), (1 + tolerated) / 2)
    score = step.score + news.failures * math.log(raised / tolerated)
    score += (news.ended - news.failures) * math.log((1 - raised) / (1 - tolerated))
    elapsed = max(now - step.at, 0)
    step = replace(
        step,
        at=now,
        score=min(max(score, 0), 2 * _ALARM),
        ended=step.ended + news.ended,
        failures=step.failures + news.failures,
        errors=commonest(step.errors + news.errors) if news.errors else step.errors,
        failed_at=now if news.failures else step.failed_at,
    )
    if step.alarm:
        pull = 1 - math.exp(-min(elapsed, _QUIET) / _MEMORY_WHILE_FAILING)
        usual = _as_rate(step.usual + pull * (news.failures / news.ended - step.usual))
        is_over = not step.score and now - step.alarmed_at >= _AT_LEAST
        return _Step(usual, step.weight, now) if is_over else replace(step, usual=usual)
    if step.score >= _ALARM:
        return replace(step, alarm=_message(name, step), alarmed_at=now)
    if step.score:
        return step
    weight = max(step.weight * math.exp(-elapsed / _MEMORY), min(step.weight, _KNOWN))
    usual = (step.usual * weight + step.failures) / (weight + step.ended)
    return _Step(_as_rate(usual), weight + step.ended, now)


def _as_rate(number: float) -> float:
    return min(max(number, 0), 0.98)


def _message(name: str, step: _Step) -> str:
    """It is fixed when the alarm is raised, or each failure would rewrite the status."""
    usual = f", where {step.usual:.1%} is usual" if step.weight >= _KNOWN else ""
    error = "".join(f" The commonest error is {kind}." for kind, _ in step.errors.most_common(1))
    return f"Step {name} failed {step.failures:,} times in {step.ended:,}{usual}.{error}"
