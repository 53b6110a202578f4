"""What is wrong, and the conditions and Events that say so."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from durable_operator.api.base import Condition
from durable_operator.reasons import Reason
from durable_pools.wire.redaction import without_passwords

ConditionType = Literal[
    "Ready",
    "Safe",
    "ScalingLimited",
    "EngineBehind",
    "StepsFailing",
    "LimitsIgnored",
    "WakeWithIgnored",
    "PodsLost",
    "WritesFailing",
    "OverQuota",
    "Stalled",
    "Unjudged",
]


@dataclass(frozen=True, slots=True, kw_only=True)
class Problem:
    reason: Reason
    message: str  # the cause and the fix
    # A kubectl command that shows more. It is kept apart because it names a pod, and so is of no
    # use in a message that outlasts the pod.
    logs_command: str | None = None

    @property
    def full_message(self) -> str:
        return f"{self.message} See: {self.logs_command}" if self.logs_command else self.message


@dataclass(frozen=True, slots=True, kw_only=True)
class KubernetesEvent:
    reason: Reason
    message: str
    warning: bool = False


def safe_excerpt(text: str, max_chars: int | None = None) -> str:
    """The start of a text, with any password in a URL or a connection string hidden.

    Messages quote pods, stores and the API server, and are read by people who may not read Secrets.
    The reporter passes every message through this before it writes one. Shorten quoted text only
    with this: a URL that has been cut in half is no longer recognised.
    """
    return without_passwords(text)[:max_chars]


def timestamp(now: float) -> str:
    return datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def find_condition(status: dict[str, Any], kind: str) -> dict[str, Any]:
    """Empty if the status has no condition of that type."""
    conditions: Sequence[dict[str, Any]] = status.get("conditions", ())
    return next((each for each in conditions if each["type"] == kind), {})


@dataclass(frozen=True, slots=True, kw_only=True)
class ConditionMaker:
    """Makes an object's conditions, keeping the times of those that have not changed."""

    status: dict[str, Any]  # as the object has it now
    generation: int
    now: float

    def make(
        self, kind: ConditionType, holds: bool | None, reason: Reason, message: str
    ) -> Condition:
        value: Literal["True", "False", "Unknown"] = (
            "Unknown" if holds is None else "True" if holds else "False"
        )
        before = find_condition(self.status, kind)
        unchanged = before.get("status") == value
        return Condition(
            type=kind,
            status=value,
            reason=reason,
            message=message,
            observed_generation=self.generation,
            last_transition_time=before["lastTransitionTime"] if unchanged else timestamp(self.now),
        )

    def has_new_reason(self, condition: Condition) -> bool:
        return find_condition(self.status, condition.type).get("reason") != condition.reason


def not_ready(
    status: dict[str, Any], generation: int, problem: Problem, now: float
) -> tuple[dict[str, Any], list[KubernetesEvent]]:
    """The status of an object that cannot be planned: only its Ready condition is replaced."""
    maker = ConditionMaker(status=status, generation=generation, now=now)
    ready = maker.make("Ready", False, problem.reason, problem.message)
    others = [each for each in status.get("conditions", ()) if each["type"] != "Ready"]
    changes = {"observedGeneration": generation, "conditions": [ready.to_manifest(), *others]}
    event = KubernetesEvent(reason=ready.reason, message=ready.message, warning=True)
    return status | changes, [event] if maker.has_new_reason(ready) else []


def internal_error(error: Exception) -> Problem:
    """For an unexpected exception. Only its type is shown, since its text might hold a secret."""
    return Problem(
        reason=Reason.INTERNAL_ERROR,
        message=f"The operator raised {type(error).__name__} on this object, and leaves what is "
        "running as it is. Its log has the traceback. Undo the last edit, and report this as a "
        "bug.",
    )
