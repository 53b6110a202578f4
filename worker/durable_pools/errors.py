"""The exceptions that a step author meets."""

import math
from datetime import timedelta
from typing import Any


class FatalError(Exception):
    """Fails the step, and tells the engine not to retry it."""

    def __init__(self, message: str, code: str | None = None, details: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.details = details


class RetryAfter(Exception):
    """Runs the step again after this long, and pauses its limits until then. It uses no attempt.

    `seconds` may be a timedelta, or a number as text, as a Retry-After header has it.
    """

    def __init__(self, seconds: float | timedelta | str) -> None:
        super().__init__(seconds)
        try:
            number = seconds.total_seconds() if isinstance(seconds, timedelta) else float(seconds)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number):
            raise ValueError(
                f"RetryAfter takes a number of seconds or a timedelta, not {seconds!r:.100}"
            )
        self.seconds = max(number, 0.0)  # a time that has just passed means now

    def __str__(self) -> str:
        return f"the step asked to be retried after {self.seconds:g}s"


class Cancelled(Exception):
    """The step's run was cancelled."""

    def __init__(self, run_id: str) -> None:
        super().__init__(f"run {run_id} was cancelled")
        self.run_id = run_id


class StartupError(Exception):
    """The worker cannot serve: its settings or its app are wrong. The text is one line."""

    exit_code = 2


class HandlerMissing(StartupError):
    """The app lacks a step or workflow that the worker was told to serve."""

    exit_code = 3
