"""What a guarded rollout adds to its pool's conditions and Events."""

from durable_operator.api.base import Condition
from durable_operator.api.rollout import RolloutStatus
from durable_operator.model.objects import Json
from durable_operator.model.problems import ConditionMaker, KubernetesEvent, Problem, safe_excerpt
from durable_operator.reasons import Reason

# Together these leave room in a condition's message for what to do next.
_MAX_CAUSE_CHARS = 550
_MAX_STABLE_PROBLEM_CHARS = 150
# The reasons for a promotion that need no warning.
_JUDGED_OR_UNCHANGED = (Reason.PASSED, Reason.PASSED_PROBATION, Reason.STABLE)
ON_PROBATION = "It is on probation: the pool goes back if its first steps fail."


def is_under_way(status: RolloutStatus) -> bool:
    """A pool's first release, and a return to its stable one, are no rollout to wait for."""
    return status.phase != "Complete" and status.reason is not Reason.STABLE


def rollback_problem(
    status: RolloutStatus | None, pool: str, of_stable: Problem | None
) -> Problem | None:
    """A pool whose spec has been rolled back is not Ready."""
    if status is None or status.phase != "RolledBack":
        return None
    parts = [safe_excerpt(status.message, _MAX_CAUSE_CHARS)]
    if status.has_logs:
        parts.append(f"For its last log lines, run: kubectl durable rollout logs {pool}.")
    if of_stable:
        cause = safe_excerpt(of_stable.message, _MAX_STABLE_PROBLEM_CHARS)
        parts.append(f"The stable release has a problem too, {of_stable.reason}: {cause}")
    parts.append(
        "The pool stays on its stable release. Apply the old spec or a newer one, or run: "
        "kubectl durable rollout retry"
    )
    return Problem(reason=Reason.ROLLED_BACK, message=" ".join(parts))


def rollout_conditions(status: RolloutStatus | None, maker: ConditionMaker) -> list[Condition]:
    if status is None:
        return []
    if status.phase == "RolledBack":
        # Flux and other kstatus tools fail at once on Stalled. With Ready alone, they would wait.
        return [maker.make("Stalled", True, Reason.ROLLED_BACK, status.message)]
    if status.phase in ("Promoting", "Complete") and status.reason not in _JUDGED_OR_UNCHANGED:
        message = f"{status.message} {ON_PROBATION}" if status.probation else status.message
        return [maker.make("Unjudged", True, status.reason, message)]
    return []


def rollout_events(status: RolloutStatus | None, before: Json) -> list[KubernetesEvent]:
    """One for each new phase, and one for how probation has ended.

    A rollback needs none, since the condition Ready gives it one.
    """
    if status is None or status.reason is Reason.STABLE:
        return []
    is_same = status.revision == before.get("revision")
    if status.reason in (Reason.PASSED_PROBATION, Reason.BOTH_FAILING):
        if is_same and status.reason == before.get("reason"):
            return []
        reason: Reason = status.reason
        message = status.message
        is_warning = status.reason is Reason.BOTH_FAILING
    elif status.phase == "RolledBack" or (is_same and status.phase == before.get("phase")):
        return []
    else:
        reason = Reason(status.phase)
        is_complete = status.phase == "Complete"
        message = "The new release is the stable one." if is_complete else status.message
        message += f" {ON_PROBATION}" if status.probation else ""
        is_expected = status.probation or status.reason in _JUDGED_OR_UNCHANGED
        is_warning = status.phase == "Promoting" and not is_expected
    message = f"Revision {status.revision}: {message}"
    return [KubernetesEvent(reason=reason, message=message, warning=is_warning)]
