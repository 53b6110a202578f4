"""`scaling.wakeWith`: a pod that a pool keeps because another pool has work.

Only a pool's own jobs count as its work. A pod that it keeps for another pool does not, so pools
that name each other still go to zero.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from durable_operator.model.objects import Json
from durable_operator.model.problems import Problem
from durable_operator.reasons import Reason

# The pod stays at least this long after the other pool's work, so that it is still there when the
# engine has read that pool's result and has sent the next step.
_MIN_STAY_SECONDS = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Woken:
    why: str = ""  # empty unless a pod is kept
    until: float = math.inf  # when that ends, if it is known
    problem: Problem | None = None


def work_ends_at(status: Json) -> float:
    """For a pool that this leader has not planned yet, and so knows only by its status."""
    has_work = status.get("replicas") and (status.get("waiting") or status.get("active"))
    return math.inf if has_work else -math.inf


def woken(
    names: Sequence[str], work_ends: Mapping[str, float], idle_timeout: float | None, now: float
) -> Woken:
    """`work_ends` has `PoolState.work_ends_at` for each of the named pools that exists."""
    problem = None
    if unknown := [name for name in names if name not in work_ends]:
        problem = Problem(
            reason=Reason.UNKNOWN_POOL,
            message=f"scaling.wakeWith names {', '.join(unknown)}, but this Kubernetes namespace "
            "has no such pool. Correct the name, or create the pool.",
        )
    stay = max(idle_timeout or 0, _MIN_STAY_SECONDS)
    if not (working := [name for name, end in work_ends.items() if now < end + stay]):
        return Woken(problem=problem)
    return Woken(
        why=f"scaling.wakeWith keeps a pod, because of recent work in {', '.join(working)}.",
        until=max(work_ends.values()) + stay,
        problem=problem,
    )
