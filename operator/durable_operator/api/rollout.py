"""A pool's `spec.rollout`, and the part of its status that follows a guarded rollout."""

from typing import Annotated, Any, Literal

from pydantic import WithJsonSchema

from durable_operator.api.base import GROUP, Model, ReasonField, duration, rule

CANDIDATE_LABEL = f"{GROUP}/candidate"
# Its value is "VERB GENERATION TIME". The verb is promote, abort, retry or undo. It is acted on
# once, and only if the pool's spec still has that generation.
REQUEST_ANNOTATION = f"{GROUP}/rollout"
# A time, as in RFC 3339, until which the pool keeps at least one pod.
START_ANNOTATION = f"{GROUP}/start-until"
# On the pod template: when `kubectl durable restart` was last run.
RESTART_ANNOTATION = f"{GROUP}/restarted-at"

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
Tolerance = Annotated[
    str,
    _int_or_string(
        "type(self) == string && self.matches('^([1-4]?[0-9]([.][0-9]{1,2})?|50)%$')",
        "must be a percentage from 0% to 50%, such as 1% or 0.25%",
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
    strategy: Literal["Rolling", "Guarded"] = "Guarded"
    """Guarded first tries the new release on a share of the steps, and keeps the stable release if
    the new one is worse. Rolling replaces the pods at once."""
    share: Share = "10%"
    """The share of the steps that the new release takes while it is judged."""
    retry_on_stable: bool = False
    """A step that fails on the new release is run a second time, on the stable one."""
    failure_tolerance: Tolerance = "1%"
    """How many more of its steps the new release may fail than the stable one does. A lower
    tolerance takes more steps to judge."""
    max_slowdown: Factor = 2
    """The new release is rolled back if its steps take over this many times as long."""
    min_judging_time: Annotated[str, duration("0s", "720h")] = "1m"
    """A new release is judged for at least this long, however good it looks. A sleeping pool
    waits for this only if it is over a minute."""
    max_judging_time: Annotated[str, duration("0s", "720h")] = "10m"
    """After this long, a new release that has not been found bad is promoted, even with no
    evidence. If it is shorter than minJudgingTime, it wins."""
    probation_time: Annotated[str, duration("0s", "24h")] = "5m"
    """How long a release that was promoted with too little evidence is watched, from its first
    success. With 0s there is no probation, and a quiet pool waits for maxJudgingTime."""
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


class DroppedFields(Model):
    step: str
    """The step's name."""
    fields: list[str]
    """Paths in its input. A * stands for any item of a list or a dict."""


class StepProbation(Model):
    step: str
    """The step's name."""
    tolerated_rate: float
    """A high estimate of the fraction of its calls that failed on the release before."""
    calls: int = 0
    """Its calls that have ended, not counting the engine's retries."""
    failures: int = 0
    """Those of them that failed."""
    successes_in_a_row: int = 0
    """Its calls since the last failure."""
    latest_error: str | None = None
    """The type of that failure."""


class ProbationStatus(Model):
    steps: list[StepProbation]
    """The steps that are still watched."""
    ends_at: str | None = None
    """When it ends. Absent until a step has succeeded."""
    calls: int = 0
    """The calls of all steps that have ended since it began."""
    failures: int = 0
    """Those of them that failed."""


class InterruptedProbation(Model):
    revision: str
    """That of the release that was on probation."""
    previous_revision: str | None = None
    """That of the release before it."""
    set_aside: bool = False
    """Whether it had not shown that it works, so that the release before is the stable one."""
    probation: ProbationStatus
    """As it was at the edit."""
    dropped_fields: list[DroppedFields] | None = None
    """The fields that its inputs were checked for."""


class ServedStep(Model):
    step: str
    """The step's name."""
    calls: int = 0
    """How many of its latest calls are counted, up to 200."""
    failures: float = 0
    """About how many of those failed."""
    input_fields: list[str] | None = None
    """The paths that it reads in its input. Absent if its worker does not say."""


class ServedRelease(Model):
    revision: str
    """A digest of the part of the spec that made its pods."""
    steps: list[ServedStep] | None = None
    """What a later release is compared with."""


class RolloutStatus(Model):
    phase: RolloutPhase
    """Proving, Judging, Promoting, Complete or RolledBack."""
    revision: str
    """A digest of the part of the spec that makes the pods."""
    previous_revision: str | None = None
    """That of the release before, if the pool can go back to it."""
    reason: ReasonField
    """Why it is in this phase, as one word from the list of reasons."""
    message: str
    """The same in a sentence, with the evidence once there is a verdict."""
    judged_seconds: float | None = None
    """How long the new release has been judged, not counting suspensions and outages."""
    evidence: list[StepEvidence] | None = None
    """For each step that has run since judging began."""
    dropped_fields: list[DroppedFields] | None = None
    """The fields that the release before reads and the new one does not, while inputs are checked
    for them."""
    probation: ProbationStatus | None = None
    """Present while the promoted release is on probation. After a rollback, it follows the release
    before, to tell whether that fails too."""
    interrupted: InterruptedProbation | None = None
    """Present if the spec was edited during a probation, until the next promotion."""
    has_logs: bool | None = None
    """Present if pods were running at the rollback. `kubectl durable rollout logs` prints their
    last lines."""
    lacks_room: bool | None = None
    """Present if the new release has found no node or quota. Stable pods then make room for it."""
    requested: str | None = None
    """The value of the durablepools.dev/rollout annotation that was last acted on."""
