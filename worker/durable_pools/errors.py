"""The exceptions that a step author meets."""

import math
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

_SHORT_PAUSE_SECONDS = 5.0


class FatalError(Exception):
    """Fails the step, and tells the engine not to retry it."""

    def __init__(self, message: str, code: str | None = None, details: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.details = details


class RetryAfter(Exception):
    """Runs the step again after this long, and pauses its limits until then. It uses no attempt.

    `seconds` may also be a timedelta, a datetime to wait for, or a Retry-After header as it came.
    A header that is absent or cannot be read is a pause of 5 seconds.
    """

    def __init__(self, seconds: float | timedelta | datetime | str | bytes | None = None) -> None:
        super().__init__(seconds)
        try:
            number = _seconds_in(seconds)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        # The other side has asked us to wait, so failing the step would be the worst answer.
        is_readable = math.isfinite(number)
        self.seconds = max(number, 0.0) if is_readable else _SHORT_PAUSE_SECONDS

    def __str__(self) -> str:
        return f"the step asked to be retried after {self.seconds:g}s"


def _seconds_in(value: Any) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, datetime):
        return value.timestamp() - time.time()
    if isinstance(value, bytes):
        value = value.decode()
    if not isinstance(value, str):
        return float(value)
    with suppress(ValueError):  # HTTP clients join the values of a repeated header with commas
        return max(map(float, value.split(",")))
    from email.utils import parsedate_to_datetime  # slow to import

    is_iso = value.strip()[:4].isdigit()
    moment = datetime.fromisoformat(value.strip()) if is_iso else parsedate_to_datetime(value)
    return _seconds_in(moment if moment.tzinfo else moment.replace(tzinfo=UTC))


class HandOver(Exception):
    """Stores the step's checkpoint now, and frees its job for another pod. It uses no attempt."""

    def __str__(self) -> str:
        return "the step handed its job over"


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
