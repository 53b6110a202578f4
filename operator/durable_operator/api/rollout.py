"""A pool's `spec.rollout`, and the part of its status that follows a guarded rollout."""

from typing import Annotated, Any, Literal

from pydantic import WithJsonSchema

from durable_operator.api.base import GROUP, Model, ReasonField, duration, rule

CANDIDATE_LABEL = f"{GROUP}/candidate"
# Its value is "VERB GENERATION TIME". The verb is promote, abort or retry. It is acted on once, and
# only if the pool's spec still has that generation.
REQUEST_ANNOTATION = f"{GROUP}/rollout"
# A time, as in RFC 3339, until which the pool keeps at least one pod.
START_ANNOTATION = f"{GROUP}/start-until"

RolloutPhase = Literal["Proving", "Judging", "Promoting", "Complete", "RolledBack"]


def _int_or_string(expression: str, message: str) -> Any:
    schema = {"x-kubernetes-int-or-string": True, "maxLength": 16}
    return WithJsonSchema(schema | {"x-kubernetes-validations": [rule(expression, message)]})


Share = Annotated[
    str,
    _int_or_string(
        "type(self) == string && self.matches('^([1-9]|[1-4][0-9]|50)%$')",
        "must be a whole percentage from 1% to 50%, such as 10%",
    ),
]
Pods = Annotated[
    int | str,
    _int_or_string(
        "type(self) == string ? self.matches('^(100|[1-9]?[0-9])%$') : self >= 0 && self <= 10000",
        "must be a number of pods without quotes, or a percentage such as 25%",
    ),
]
Factor = Annotated[float, WithJsonSchema({"type": "number", "minimum": 1.1, "maximum": 1000})]


def _is_zero(field: str) -> str:
    return f"has(self.{field}) && string(self.{field}) in ['0', '0%']"


class RolloutSpec(Model):
    rules = (
        rule(
            f"!({_is_zero('maxSurge')} && {_is_zero('maxUnavailable')})",
            "may not be 0 when maxSurge is, or no pod could ever be replaced",
            "maxUnavailable",
        ),
    )
    strategy: Literal["Rolling", "Guarded"] = "Rolling"
    """Rolling replaces the pods at once. Guarded first tries the new release on a share of the
    steps, and keeps the stable release if the new one is worse."""
    share: Share = "10%"
    """The share of the steps that the new release takes while it is judged."""
    retry_on_stable: bool = False
    """A step that fails on the new release is run a second time, on the stable one."""
    max_slowdown: Factor = 2
    """The new release is rolled back if its steps take over this many times as long."""
    min_judging_time: Annotated[str, duration("0s", "720h")] = "1m"
    """A new release is judged for at least this long, however good it looks."""
    max_judging_time: Annotated[str, duration("0s", "720h")] = "10m"
    """After this long, a new release that has not been found bad is promoted, even with no
    evidence. If it is shorter than minJudgingTime, it wins."""
    max_surge: Pods | None = None
    """How many more pods than are wanted may exist during a rollout. Unset: 25%."""
    max_unavailable: Pods | None = None
    """How many of the wanted pods may be missing during a rollout. Unset: 25% while pods are
    replaced, and none while a new release is judged."""


class Tally(Model):
    steps: int = 0
    """Steps that have ended, not counting cancelled ones."""
    failures: int = 0
    """Those of them that failed."""
    seconds: float = 0
    """The time that they took in all."""


class StepEvidence(Model):
    step: str
    """The step's name."""
    candidate: Tally = Tally()
    """What the new release has done."""
    stable: Tally = Tally()
    """What the stable release has done in the same time, not counting second attempts."""
    failed_on_both: int = 0
    """Steps that failed on the new release, and again on the stable one."""
    commonest_error: str | None = None
    """The type of the new release's commonest error."""
    expected_failures: float = 0
    """How many failures the new release would have had, if it were as good as the stable one."""
    slowness: float = 0
    """The log-odds that the new release is slower than maxSlowdown allows."""
    longest_stable_seconds: float = 0
    """The longest that a step has been seen to run on the stable release."""


class RolloutStatus(Model):
    phase: RolloutPhase
    """Proving, Judging, Promoting, Complete or RolledBack."""
    revision: str
    """A digest of the part of the spec that makes the pods."""
    reason: ReasonField
    """Why it is in this phase, as one word from the list of reasons."""
    message: str
    """The same in a sentence, with the evidence once there is a verdict."""
    judged_seconds: float | None = None
    """How long the new release has been judged, not counting suspensions and outages."""
    evidence: list[StepEvidence] | None = None
    """For each step that has run since judging began."""
    lacks_room: bool | None = None
    """Present if the new release has found no node or quota. Stable pods then make room for it."""
    requested: str | None = None
    """The value of the durablepools.dev/rollout annotation that was last acted on."""
