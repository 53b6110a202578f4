"""What a guarded rollout adds to its pool's conditions and Events."""

from durable_operator.api.base import Condition
from durable_operator.api.rollout import RolloutStatus
from durable_operator.model.objects import Json
from durable_operator.model.problems import ConditionMaker, KubernetesEvent, Problem, safe_excerpt
from durable_operator.reasons import Reason

_MAX_CAUSE_CHARS = 800  # which leaves room in a condition's message for what to do next
# The reasons for a promotion that need no warning.
_JUDGED_OR_UNCHANGED = (Reason.PASSED, Reason.STABLE)


def rollback_problem(status: RolloutStatus | None) -> Problem | None:
    """A pool whose spec has been rolled back is not Ready."""
    if status is None or status.phase != "RolledBack":
        return None
    return Problem(
        reason=Reason.ROLLED_BACK,
        message=f"{safe_excerpt(status.message, _MAX_CAUSE_CHARS)} The pool stays on its stable "
        "release. Apply the old spec or a newer one, or run: kubectl durable rollout retry",
    )


def rollout_conditions(status: RolloutStatus | None, maker: ConditionMaker) -> list[Condition]:
    if status is None:
        return []
    if status.phase == "RolledBack":
        # Flux and other kstatus tools fail at once on Stalled. With Ready alone, they would wait.
        return [maker.make("Stalled", True, Reason.ROLLED_BACK, status.message)]
    if status.phase in ("Promoting", "Complete") and status.reason not in _JUDGED_OR_UNCHANGED:
        return [maker.make("Unjudged", True, status.reason, status.message)]
    return []


def rollout_events(status: RolloutStatus | None, before: Json) -> list[KubernetesEvent]:
    """One for each new phase. A rollback needs none, since the condition Ready gives it one."""
    if status is None or status.phase == "RolledBack" or status.reason is Reason.STABLE:
        return []
    if status.revision == before.get("revision") and status.phase == before.get("phase"):
        return []
    message = "The new release is the stable one." if status.phase == "Complete" else status.message
    event = KubernetesEvent(
        reason=Reason(status.phase),
        message=f"Revision {status.revision}: {message}",
        warning=status.phase == "Promoting" and status.reason not in _JUDGED_OR_UNCHANGED,
    )
    return [event]
