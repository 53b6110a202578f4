"""Turns what a handler returned or raised into a reply for the engine."""

import asyncio
import logging
import sys
import traceback
from typing import Any

from durable_pools.errors import FatalError, RetryAfter
from durable_pools.logs import ThrottledLog
from durable_pools.runner.execution import Execution
from durable_pools.runner.messages import Deferred, Finished
from durable_pools.wire.messages import Json, Kind, cancellation
from durable_pools.wire.payloads import Limits, PayloadError, dumps, encode, unsafe_integer

log = logging.getLogger(__name__)

_MAX_ERROR_TEXT = 8192


class Replies:
    """`base` is always the part of a reply that says which step or turn it answers."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._throttled = ThrottledLog(log)

    def returned(self, execution: Execution, base: Json, value: Any) -> Finished:
        """`value` is a step's output, or the whole of a turn's decision."""
        head = execution.head
        reply = value if head.step_id is None else {**base, "status": "completed", "output": value}
        try:
            payload = encode(reply, self._limits)
        except PayloadError as problem:
            message = f"the output of {head.name} {problem}"
            log.warning("%s", message)
            error = {"message": message, "code": "invalid_output", "retryable": False}
            return self.failed(execution, base, error, "InvalidOutput")
        if (number := unsafe_integer(payload)) is not None:
            self._throttled.warn(
                head.name,
                f"the output has the integer {number}, beyond 2^53, which the engine will round: "
                "return it as a string",
            )
        return _finished(execution, payload, reply["status"] != "failed")

    def raised(self, execution: Execution, base: Json, error: BaseException) -> Finished | Deferred:
        if (seconds := _retry_after(error)) is not None and execution.head.step_id is not None:
            if execution.cancelled:
                return self.failed(execution, base, cancellation(execution.head.run_id))
            message = f"{_text_of(error)[:_MAX_ERROR_TEXT]}, which would pass max-retry-after"
            failure = {"message": message, "code": "retry_after_exceeded"}
            return Deferred(seconds, self.failed(execution, base, failure, "RetryAfter"))
        return self.failed(execution, base, _judge(error, execution), type(error).__name__)

    def failed(
        self, execution: Execution, base: Json, error: Json, error_type: str = ""
    ) -> Finished:
        reply = {**base, "status": "failed", "error": error}
        try:
            payload = encode(reply, self._limits)
        except PayloadError as problem:
            error.pop("code", None)
            error["details"] = f"(left out: the error {problem})"
            payload = dumps(reply)
        return _finished(execution, payload, False, error_type)


def _finished(execution: Execution, payload: bytes, ok: bool, error_type: str = "") -> Finished:
    if execution.head.step_id is None:
        return Finished(execution.ticket, Kind.DECISION, payload, ok)
    if execution.events:
        payload = execution.with_events(payload)
    return Finished(execution.ticket, Kind.RESULT, payload, ok, error_type)


def _judge(error: BaseException, execution: Execution) -> Json:
    if execution.cancelled and (
        isinstance(error, asyncio.CancelledError) or type(error).__name__ == "Cancelled"
    ):
        return cancellation(execution.head.run_id)
    message = _text_of(error)[:_MAX_ERROR_TEXT]
    if _is_fatal(error):
        log.warning("the step failed for good: %s", message)
        extras = {key: getattr(error, key, None) for key in ("code", "details")}
        given = {key: value for key, value in extras.items() if value is not None}
        return {"message": message, "retryable": False, **given}
    log.warning("the step failed: %s", message, exc_info=error)
    stack = "".join(traceback.format_exception(error))
    return {"message": message, "stack": stack[-_MAX_ERROR_TEXT:]}


def _retry_after(error: BaseException) -> float | None:
    """A TaskGroup raises a group, which counts if it holds nothing but RetryAfter."""
    if isinstance(error, BaseExceptionGroup):
        waits = [
            seconds for each in error.exceptions if (seconds := _retry_after(each)) is not None
        ]
        return max(waits) if len(waits) == len(error.exceptions) else None
    return error.seconds if isinstance(error, RetryAfter) else None


def _is_fatal(error: BaseException) -> bool:
    sdk = sys.modules.get("durable_worker")  # an app that uses it has imported it
    return isinstance(error, FatalError) or (sdk is not None and isinstance(error, sdk.FatalError))


def _text_of(error: BaseException) -> str:
    """For most errors just their text, as the engine's other workers report them."""
    line = traceback.format_exception_only(error)[-1].strip()  # survives a broken __str__
    if isinstance(error, Exception) and "<exception str() failed>" not in line:
        return str(error) or line
    return line
