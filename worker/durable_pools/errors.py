"""The exceptions that a step author meets."""

from typing import Any


class FatalError(Exception):
    """Fails the step, and tells the engine not to retry it."""

    def __init__(self, message: str, code: str | None = None, details: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.details = details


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
