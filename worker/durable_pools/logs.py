"""JSON logs for a collector and readable ones for a terminal, with the current step's ids."""

import json
import logging
import time
from contextvars import ContextVar
from typing import Protocol

from durable_pools.wire.messages import Head


class RunningStep(Protocol):
    head: Head


current_step: ContextVar[RunningStep | None] = ContextVar("current_step", default=None)


def about(head: Head | None) -> dict[str, Head | None]:
    """The `extra` that files a record under a step which is not the current one."""
    return {"head": head}


def _ids(record: logging.LogRecord) -> dict[str, str]:
    running = current_step.get()
    head = getattr(record, "head", None) or (running.head if running else None)
    if head is None:
        return {}
    if head.step_id is None:
        return {"workflow": head.name, "runId": head.run_id}
    return {"step": head.name, "runId": head.run_id, "stepId": head.step_id}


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
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        ids = "".join(f" {key}={value}" for key, value in _ids(record).items())
        return f"{self.formatTime(record, '%H:%M:%S')} {record.levelname:7} {record.message}{ids}"


def configure(log_format: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if log_format == "json" else _Text())
    logging.basicConfig(level=level.upper(), handlers=[handler])
    logging.captureWarnings(True)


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
