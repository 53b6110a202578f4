"""What a running step knows, and how it reports."""

import json
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, Generic, Literal, Protocol

from typing_extensions import TypeVar

from durable_pools.errors import Cancelled
from durable_pools.wire.limits import MAX_CHARGE, Limit
from durable_pools.wire.messages import Json, now_ms

State = TypeVar("State", default=Any)


class StepReporter(Protocol):
    """The runner's side of a step."""

    cancelled: bool

    @property
    def draining(self) -> bool: ...

    @property
    def saved(self) -> Any: ...

    def save(self, value: Any) -> None: ...

    def record(self, event: Json) -> None: ...

    def report_progress(self, value: Any) -> None: ...

    def charge(self, limit: str, amount: int) -> None: ...


class StepContext(Generic[State]):
    """Passed to a step that has a `ctx` parameter. It may be used from any thread."""

    __slots__ = ("_reporter", "attempt", "context", "run_id", "state", "step_id")

    def __init__(self, task: Json, state: State, reporter: StepReporter) -> None:
        self.step_id: str = task["stepId"]
        """The same on every attempt, so it is the idempotency key."""
        self.run_id: str = task["runId"]
        self.attempt: int = task.get("attempt", 1)
        """The engine's count, from 1. A rerun after a crash keeps its number."""
        self.context: Json = task.get("context") or {}
        """What the engine's `context` option passed along."""
        self.state = state
        """What the worker's lifespan yielded."""
        self._reporter = reporter

    @property
    def cancelled(self) -> bool:
        """True once the run is cancelled, the step has timed out, or its lease has been lost."""
        return self._reporter.cancelled

    @property
    def draining(self) -> bool:
        """True once the worker has been told to stop: a good time to raise HandOver."""
        return self._reporter.draining

    @property
    def saved(self) -> Any:
        """A new copy of what the step last gave to `save`, in any pod or attempt, or else None."""
        return self._reporter.saved

    def save(self, value: Any) -> None:
        """Set the step's checkpoint. It never waits, and the latest is stored within a second."""
        self._reporter.save(value)

    def raise_if_cancelled(self) -> None:
        if self.cancelled:
            raise Cancelled(self.run_id)

    def progress(self, value: Any) -> None:
        """Show any JSON value live. Only the latest counts, and the result does not keep it."""
        self._reporter.report_progress(value)

    def charge(self, limit: Limit | str, amount: float) -> None:
        """Debit a limit's rate with what a call cost. It never waits: later starts do.

        A step's start has already cost 1, which counts towards its charges.
        """
        name = (limit if isinstance(limit, Limit) else Limit(limit)).name
        if isinstance(amount, bool) or not (isinstance(amount, Real) and 0 <= amount <= MAX_CHARGE):
            raise ValueError(f"a charge is a number from 0 to {MAX_CHARGE}, not {amount!r:.100}")
        self._reporter.charge(name, math.ceil(amount))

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
        self._reporter.record(event if data is None else {**event, "data": data})


class BatchContext(StepContext[State]):
    """The `ctx` of one call of a batch, whose members may belong to different runs.

    `step_id` stands for exactly these members in this order, and `attempt` is their highest. Unless
    they all belong to one run, `run_id` is that same id, and what is said through this context is
    only logged. `context` has the entries that they share. It is `cancelled` once every member is.
    """

    __slots__ = ("steps",)

    def __init__(self, steps: Sequence[StepContext[State]], reporter: StepReporter) -> None:
        from hashlib import sha256  # slow to import, and only batches need it

        first = steps[0]
        step_ids = json.dumps([each.step_id for each in steps]).encode()
        step_id = first.step_id if len(steps) == 1 else f"batch-{sha256(step_ids).hexdigest()[:32]}"
        is_one_run = all(each.run_id == first.run_id for each in steps)
        ids = {
            "stepId": step_id,
            "runId": first.run_id if is_one_run else step_id,
            "attempt": max(each.attempt for each in steps),
        }
        super().__init__(ids, first.state, reporter)
        self.context = _SharedEntries([each.context for each in steps])
        self.steps = steps
        """Each input's own context, in the order of the inputs."""


class _SharedEntries(dict[str, Any]):
    """The entries on which a batch's contexts agree.

    Asking for one on which they differ raises, even through `get` or `in`, where a default would be
    a wrong value. The batch is then split until its members agree.
    """

    def __init__(self, contexts: Sequence[Json]) -> None:
        first, *others = contexts
        super().__init__(
            (key, value)
            for key, value in first.items()
            if all(key in other and other[key] == value for other in others)
        )
        self._differing = {key for context in contexts for key in context} - set(self)

    def __contains__(self, key: object) -> bool:
        if key in self._differing:
            raise RuntimeError(
                f"the batch's members differ in ctx.context[{key!r}]: read each one's own from "
                "ctx.steps"
            )
        return super().__contains__(key)

    def __missing__(self, key: str) -> Any:
        self.__contains__(key)
        raise KeyError(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


_SUB_LEVELS = {"ok": "info", "failed": "error", "skipped": "warn"}
