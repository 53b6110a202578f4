"""Which of each pool's writes to its store keep failing."""

import time
from collections.abc import Callable, Collection, Iterable
from enum import Enum

from durable_operator.model.objects import Key
from durable_operator.model.problems import Problem, safe_excerpt
from durable_operator.reasons import Reason
from durable_pools.queues.errors import BrokerError

RETRY_SECONDS = 2  # between tries of a write that has failed
_REPORT_AFTER_SECONDS = 5
_MAX_CAUSE_CHARS = 400


class Write(Enum):
    """Each value says what goes wrong while that write fails. The most harmful is first."""

    DIRECTIVES = "Changes to spec.limits and to a rollout's share cannot reach the pods"
    PLACEHOLDERS = "The engine may refuse to start the pool's workflows while it has no pod"
    ENDED_RUNS = "The steps of a run that is cancelled while the pool has no pod may still start"
    REQUEUE = "The steps of a dead container must wait for their leases to run out"


class WriteFailures:
    def __init__(self, on_changed: Callable[[Collection[Key]], None]) -> None:
        self._on_changed = on_changed
        self._since: dict[tuple[Key, Write], float] = {}
        self._problems: dict[tuple[Key, Write], Problem] = {}

    def problem(self, pool: Key) -> Problem | None:
        return next(filter(None, (self._problems.get((pool, write)) for write in Write)), None)

    def failed(self, write: Write, pools: Iterable[Key], error: BrokerError) -> None:
        now = time.monotonic()
        cause = safe_excerpt(str(error), _MAX_CAUSE_CHARS).rstrip(".")
        problem = Problem(
            reason=Reason.STORE_WRITE_FAILED,
            message=f"{write.value}. {cause}. Check that the store has room, and that the "
            "operator's login may write to it. The operator keeps trying.",
        )
        for pool in pools:
            is_lasting = now - self._since.setdefault((pool, write), now) >= _REPORT_AFTER_SECONDS
            # The first cause is kept. One that differed at each try would rewrite the status.
            if is_lasting and (pool, write) not in self._problems:
                self._problems[pool, write] = problem
                self._on_changed([pool])

    def ended(self, write: Write, pools: Iterable[Key]) -> None:
        """The write has succeeded for these pools, or they no longer need it."""
        for pool in pools:
            self._since.pop((pool, write), None)
            if self._problems.pop((pool, write), None):
                self._on_changed([pool])

    def forget_all(self) -> None:
        for pool, write in list(self._since):
            self.ended(write, [pool])
