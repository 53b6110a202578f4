"""How a guarded rollout's steps are divided between the candidate release and the stable one."""

from msgspec import Struct

# The fewest failures of one step for which a release on probation is rolled back. After as many in
# a row, its workers slow down.
PROBATION_FAILURES = 5


class Share(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """Part of a pool's directives, for as long as the pool has a candidate."""

    # For each candidate worker and each step: the most jobs that it may have taken since it
    # started. They are totals, so a worker that reads them late or twice takes no more.
    allowances: dict[str, dict[str, int]] = {}
    unshared: frozenset[str] = frozenset()  # steps that only the candidate has
    retry_on_stable: bool = False
    # The part of each second in which stable workers claim nothing. It lets a candidate with few
    # pods win its share of the jobs from many idle ones.
    stable_pause: float = 0
    # Once the candidate is being rolled back: the seconds after which each step counts as hanging.
    hanging_after: dict[str, float] = {}


def worker_id(instance: str, started_ms: int) -> str:
    """A worker's key in `Share.allowances`. One that restarts counts its jobs from 0 again."""
    return f"{instance}:{started_ms}"
