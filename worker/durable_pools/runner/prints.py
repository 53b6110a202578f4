"""Sends what a step prints to the log, where it has the step's ids."""

import logging
import sys
from typing import Any, TextIO

from durable_pools.logs import current_step
from durable_pools.runner.execution import Execution, step_log


class _StepOutput:
    """Stands in for a standard stream. What is written outside a step goes to the real one."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        execution = current_step.get()
        # A log handler that was given this stream is writing a line that is already formatted.
        is_log_line = sys._getframe(1).f_globals.get("__name__", "").startswith(_LOGGERS)
        if isinstance(execution, Execution) and not is_log_line and _would_be_logged():
            execution.print(text)
            return len(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


_LOGGERS = ("logging", "loguru", "structlog", "rich.console", "traceback")


def _would_be_logged() -> bool:
    return step_log.isEnabledFor(logging.INFO)


def log_prints() -> None:
    sys.stdout, sys.stderr = _StepOutput(sys.stdout), _StepOutput(sys.stderr)
