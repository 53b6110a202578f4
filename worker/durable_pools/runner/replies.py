"""Turns what a handler returned or raised into a reply for the engine."""

import asyncio
import logging
from typing import Any

from durable_pools.errors import RetryAfter
from durable_pools.logs import ThrottledLog, log_failure
from durable_pools.runner import failures
from durable_pools.runner.execution import Execution
from durable_pools.runner.messages import Deferred, Finished
from durable_pools.wire.limits import retry_after_exceeded
from durable_pools.wire.messages import Json, Kind, cancellation
from durable_pools.wire.payloads import Limits, PayloadError, dumps, encode, unsafe_integer

log = logging.getLogger(__name__)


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
        if (
            seconds := failures.retry_after(error)
        ) is not None and execution.head.step_id is not None:
            if execution.cancelled:
                return self.failed(execution, base, cancellation(execution.head.run_id))
            failure = retry_after_exceeded(str(RetryAfter(seconds)))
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
    if (fatal := failures.fatal_error_in(error)) is not None:
        message = failures.message_of(fatal)
        log.warning("the step failed for good: %s", message)
        return {"message": message, "retryable": False, **failures.details_of(fatal)}
    message, stack = failures.message_of(error), failures.stack_of(error)
    log_failure(log, f"the step failed: {message}", error, stack)
    return {"message": message, "stack": stack[-failures.MAX_TEXT :]}
