"""JSON logs for a collector and readable ones for a terminal, with the current step's ids."""

import json
import logging
import reprlib
import time
from contextvars import ContextVar
from typing import Any, Protocol

from durable_pools.wire.messages import Head

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "_step_head"}


class RunningStep(Protocol):
    head: Head


current_step: ContextVar[RunningStep | None] = ContextVar("current_step", default=None)


def about(head: Head | None) -> dict[str, Head | None]:
    """The `extra` that files a record under a step which is not the current one."""
    return {"_step_head": head}


def add_step_ids(record: logging.LogRecord) -> bool:
    """A filter for an app's own handler. It sets `step`, `run_id` and `step_id`, or "" for each."""
    ids = _ids(record)
    for field, key in (("step", "step"), ("run_id", "runId"), ("step_id", "stepId")):
        vars(record).setdefault(field, ids.get(key, ""))
    return True


def log_failure(
    log: logging.Logger,
    message: str,
    error: BaseException,
    stack: str,
    level: int = logging.WARNING,
) -> None:
    """Like a record with `exc_info`, but with a traceback that has been formatted already."""
    if log.isEnabledFor(level):
        info = (type(error), error, object.__getattribute__(error, "__traceback__"))
        record = log.makeRecord(log.name, level, "", 0, message, (), info)
        record.exc_text = stack.rstrip()
        log.handle(record)


def _ids(record: logging.LogRecord) -> dict[str, str]:
    running = current_step.get()
    head = getattr(record, "_step_head", None) or (running.head if running else None)
    if head is None:
        return {}
    if head.step_id is None:
        return {"workflow": head.name, "runId": head.run_id}
    return {"step": head.name, "runId": head.run_id, "stepId": head.step_id}


def _extras(record: logging.LogRecord) -> dict[str, Any]:
    return {key: value for key, value in vars(record).items() if key not in _STANDARD_FIELDS}


class _Json(logging.Formatter):
    converter = staticmethod(time.gmtime)
    default_time_format = "%Y-%m-%dT%H:%M:%S"
    default_msec_format = "%s.%03dZ"

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": self.formatTime(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_ids(record),
        }
        if record.exc_info:
            entry["exception"] = record.exc_text or self.formatException(record.exc_info)
        extras = {key: value for key, value in _extras(record).items() if key not in entry}
        try:
            return json.dumps(entry | extras, default=str, allow_nan=False)
        except (TypeError, ValueError, RecursionError):
            return json.dumps(
                entry | {str(key): reprlib.repr(value) for key, value in extras.items()}
            )


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {k}={value}" for k, value in (_extras(record) | _ids(record)).items())
        return (
            f"{self.formatTime(record, '%H:%M:%S')} {record.levelname:7} {record.message}{fields}"
        )


class _NeverDisabled(logging.Logger):
    """`dictConfig` disables every logger that it is not told of, which would hide failed steps."""

    disabled = property(lambda _: False, lambda _self, _value: None)


def configure(log_format: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if log_format == "json" else _Text())
    logging.basicConfig(level=level.upper(), handlers=[handler])
    logging.captureWarnings(True)
    for name, logger in logging.root.manager.loggerDict.items():
        if name.startswith("durable_pools.") and type(logger) is logging.Logger:
            logger.__class__ = _NeverDisabled


class ThrottledLog:
    """Warns of a lasting fault at once, and after that twice a minute."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._quiet_until: dict[str, float] = {}

    def warn(self, fault: str, message: str) -> None:
        now = time.monotonic()
        if now >= self._quiet_until.get(fault, 0):
            self._quiet_until[fault] = now + 30
            self._log.warning("%s", message)

    def resolve(self, fault: str, message: str) -> None:
        if self._quiet_until.pop(fault, None) is not None:
            self._log.info("%s", message)
