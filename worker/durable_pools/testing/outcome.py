"""What a test learns of one step."""

from dataclasses import dataclass, field
from typing import Any

from durable_pools.wire.messages import Json


class StepFailed(Exception):
    """For a failure that the step did not raise itself, such as a timeout."""


@dataclass(frozen=True)
class StepOutcome:
    """What the engine would receive, and how the step ran. `output` has been through JSON."""

    output: Any = None
    error: Json | None = None
    events: list[Json] = field(default_factory=list)
    progress: list[Any] = field(default_factory=list)
    exception: BaseException | None = field(default=None, compare=False)
    """What the step raised, with its traceback."""
    retry_after: float | None = None
    """The seconds that it asked for with RetryAfter, if that is how it ended."""
    charges: dict[str, int] = field(default_factory=dict)
    """What it gave to `ctx.charge`, by limit."""
    is_handed_over: bool = False
    """Whether it ended by HandOver, as it can only with `draining=True`."""
    saves: list[Any] = field(default_factory=list)
    """What it gave to `ctx.save`, in all of its starts. A save at which it was killed is lost."""
    started_at: float = 0
    """In `run_many`, the simulated second at which its limits let it start."""
    start_order: int = 0
    """In `run_many`, how many starts came before its own."""

    @property
    def status(self) -> str:
        if self.retry_after is not None:
            return "deferred"
        if self.is_handed_over:
            return "handed over"
        return "completed" if self.error is None else "failed"

    @property
    def retryable(self) -> bool:
        return self.error is not None and self.error.get("retryable") is not False

    def result(self) -> Any:
        """The output. If there is none, this raises the step's own exception."""
        if self.status == "completed":
            return self.output
        if self.exception is not None:
            raise self.exception
        raise StepFailed((self.error or {}).get("message"))
