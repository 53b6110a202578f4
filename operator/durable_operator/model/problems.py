"""What is wrong, and the conditions that say so."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from durable_operator.api.base import Condition

_MAX_MESSAGE = 1000


@dataclass(frozen=True, slots=True)
class Problem:
    reason: str
    message: str  # the cause and the mend


@dataclass(frozen=True, slots=True)
class Event:
    reason: str
    message: str
    warning: bool = False


def timestamp(now: float) -> str:
    return datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def find(status: dict[str, Any], kind: str) -> dict[str, Any]:
    conditions: Sequence[dict[str, Any]] = status.get("conditions", ())
    return next((each for each in conditions if each["type"] == kind), {})


@dataclass(frozen=True)
class Conditions:
    """Makes an object's conditions, keeping the times of those that have not changed."""

    status: dict[str, Any]
    generation: int
    now: float

    def make(self, kind: str, holds: bool | None, reason: str, message: str) -> Condition:
        value: Literal["True", "False", "Unknown"] = (
            "Unknown" if holds is None else "True" if holds else "False"
        )
        before = find(self.status, kind)
        unchanged = before.get("status") == value
        return Condition(
            type=kind,
            status=value,
            reason=reason,
            message=message[:_MAX_MESSAGE],
            observed_generation=self.generation,
            last_transition_time=before["lastTransitionTime"] if unchanged else timestamp(self.now),
        )

    def is_news(self, condition: Condition) -> bool:
        return find(self.status, condition.type).get("reason") != condition.reason


def not_ready(
    status: dict[str, Any], generation: int, problem: Problem, now: float
) -> tuple[dict[str, Any], list[Event]]:
    """The status of an object that cannot be planned: only its Ready condition is replaced."""
    maker = Conditions(status, generation, now)
    ready = maker.make("Ready", False, problem.reason, problem.message)
    others = [each for each in status.get("conditions", ()) if each["type"] != "Ready"]
    changes = {"observedGeneration": generation, "conditions": [ready.to_manifest(), *others]}
    events = [Event(ready.reason, ready.message, warning=True)] if maker.is_news(ready) else []
    return status | changes, events


def internal_error(error: Exception) -> Problem:
    """For an exception that nothing was written to expect. Its text might hold a secret."""
    return Problem(
        "InternalError",
        f"The operator raised {type(error).__name__} on this object, and leaves what is running "
        "as it is. Its log has the traceback. Undo the last edit, and report this as a bug.",
    )
