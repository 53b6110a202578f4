"""When a guarded pool from a backup must not apply its spec, though no stable release is known."""

import math
from dataclasses import dataclass

from durable_operator.model.objects import Deployment, Pool
from durable_operator.model.problems import Problem
from durable_operator.reasons import Reason

_WAIT_SECONDS = 60
_RESTORING = Problem(
    reason=Reason.RESTORING,
    message="The pool is from a backup, and its Deployment, which has its stable release, has not "
    f"been restored yet. If that does not come within {_WAIT_SECONDS}s, the spec is applied with "
    "no trial.",
)
_ROLLED_BACK = Problem(
    reason=Reason.ROLLED_BACK,
    message="The spec's release had been rolled back when the pool was backed up. The stable one "
    "cannot be run, since this installation's key did not sign it. Apply the old spec or a newer "
    "one.",
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Hold:
    problem: Problem
    seconds: float = math.inf  # after which it ends by itself


def hold(pool: Pool, found: Deployment | None, now: float) -> Hold | None:
    """`found` is the Deployment with the pool's name, which may not be provably the pool's own."""
    if found:
        is_rolled_back = found.rolled_back == pool.revision
        return Hold(problem=_ROLLED_BACK) if is_rolled_back else None
    # A restore skips an object that exists, so making the Deployment now would lose its release.
    seconds = pool.meta.created + _WAIT_SECONDS - now
    return Hold(problem=_RESTORING, seconds=seconds) if seconds > 0 else None
