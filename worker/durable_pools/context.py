"""What a running step knows, and how it reports."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, Generic, Literal, Protocol

from typing_extensions import TypeVar

from durable_pools.errors import Cancelled
from durable_pools.wire.limits import MAX_CHARGE, Limit
from durable_pools.wire.messages import Json, now_ms

State = TypeVar("State", default=Any)


class Execution(Protocol):
    """The runner's side of a step."""

    cancelled: bool

    @property
    def draining(self) -> bool: ...

    def record(self, event: Json) -> None: ...

    def report_progress(self, value: Any) -> None: ...

    def charge(self, limit: str, amount: int) -> None: ...


class StepContext(Generic[State]):
    """Passed to a step that has a `ctx` parameter. It may be used from any thread."""

    __slots__ = ("_execution", "attempt", "context", "run_id", "state", "step_id")

    def __init__(self, task: Json, state: State, execution: Execution) -> None:
        self.step_id: str = task["stepId"]
        """The same on every attempt, so it is the idempotency key."""
        self.run_id: str = task["runId"]
        self.attempt: int = task.get("attempt", 1)
        """The engine's count, from 1. A rerun after a crash keeps its number."""
        self.context: Json = task.get("context") or {}
        """What the engine's `context` option passed along."""
        self.state = state
        """What the worker's lifespan yielded."""
        self._execution = execution

    @property
    def cancelled(self) -> bool:
        """True once the run is cancelled, the step has timed out, or its lease has been lost."""
        return self._execution.cancelled

    @property
    def draining(self) -> bool:
        """True once the worker has been told to stop: a good time to save a checkpoint."""
        return self._execution.draining

    def raise_if_cancelled(self) -> None:
        if self.cancelled:
            raise Cancelled(self.run_id)

    def progress(self, value: Any) -> None:
        """Show any JSON value live. Only the latest counts, and the result does not keep it."""
        self._execution.report_progress(value)

    def charge(self, limit: Limit | str, amount: float) -> None:
        """Debit a limit's rate with what a call cost. It never waits: later starts do.

        A step's start has already cost 1, which counts towards its charges.
        """
        name = (limit if isinstance(limit, Limit) else Limit(limit)).name
        if isinstance(amount, bool) or not (isinstance(amount, Real) and 0 <= amount <= MAX_CHARGE):
            raise ValueError(f"a charge is a number from 0 to {MAX_CHARGE}, not {amount!r:.100}")
        self._execution.charge(name, math.ceil(amount))

    def debug(self, message: str, data: Any = None) -> None:
        self._record("debug", message, data)

    def info(self, message: str, data: Any = None) -> None:
        self._record("info", message, data)

    def warn(self, message: str, data: Any = None) -> None:
        self._record("warn", message, data)

    def error(self, message: str, data: Any = None) -> None:
        self._record("error", message, data)

    def sub(
        self,
        name: str,
        status: Literal["ok", "failed", "skipped"],
        message: str | None = None,
        data: Any = None,
    ) -> None:
        """Record the outcome of one part of the step."""
        if status not in _SUB_LEVELS:
            raise ValueError(f"a sub-task's status is ok, failed or skipped, not {status!r}")
        self._record(_SUB_LEVELS[status], message or name, data, name=name, status=status)

    def _record(self, level: str, message: str, data: Any, **fields: str) -> None:
        event = {"at": now_ms(), "level": level, "message": str(message), **fields}
        self._execution.record(event if data is None else {**event, "data": data})


class BatchContext(StepContext[State]):
    """The `ctx` of a batch. Its ids are the first input's, and what it reports goes to them all.

    It is `cancelled` once every input is.
    """

    __slots__ = ("steps",)

    def __init__(self, steps: Sequence[StepContext[State]], execution: Execution) -> None:
        first = steps[0]
        ids = {"stepId": first.step_id, "runId": first.run_id, "attempt": first.attempt}
        super().__init__({**ids, "context": first.context}, first.state, execution)
        self.steps = steps
        """Each input's own context, in the order of the inputs."""


_SUB_LEVELS = {"ok": "info", "failed": "error", "skipped": "warn"}
