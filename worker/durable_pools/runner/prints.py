"""Sends what a step prints to the log, where it has the step's ids."""

import logging
import sys
from collections.abc import Iterable
from contextvars import ContextVar
from types import FrameType
from typing import Any, TextIO

from durable_pools.logs import current_step
from durable_pools.runner.execution import Execution, step_log

# What is written beneath a call in one of these modules is a log line already.
_LOGGERS = frozenset(
    (
        "logging",
        "loguru._handler",
        "structlog._base",
        "structlog._output",
        "rich.console",
        "traceback",
    )
)
# Also true in any task or callback that a log handler starts, where the stack shows no logger.
_is_logging_a_print = ContextVar("is_logging_a_print", default=False)


class _StepOutput:
    """Stands in for a standard stream. What is written outside a step goes to the real one."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        execution = current_step.get()
        if not isinstance(execution, Execution) or not step_log.isEnabledFor(logging.INFO):
            return self._stream.write(text)
        if _is_logging_a_print.get() or _is_beneath_a_logger(sys._getframe(1)):
            return self._stream.write(text)  # logging it again would never end
        before = _is_logging_a_print.set(True)
        try:
            execution.print(text)
        finally:
            _is_logging_a_print.reset(before)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _is_beneath_a_logger(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_globals.get("__name__") not in _LOGGERS:
        frame = frame.f_back
    return frame is not None


def log_prints() -> None:
    sys.stdout, sys.stderr = _StepOutput(sys.stdout), _StepOutput(sys.stderr)
