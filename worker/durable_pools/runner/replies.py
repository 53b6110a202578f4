"""Turns what a handler returned or raised into a reply for the engine."""

import asyncio
import json
import logging
from typing import Any

from durable_pools.errors import RetryAfter
from durable_pools.logs import log_failure
from durable_pools.runner import failures
from durable_pools.runner.execution import Execution
from durable_pools.runner.messages import Deferred, Finished, HandedOver
from durable_pools.values.problems import InvalidValue
from durable_pools.values.writing import encode
from durable_pools.wire.failures import MAX_TRACEBACK_CHARACTERS
from durable_pools.wire.limits import retry_after_exceeded
from durable_pools.wire.messages import Json, Kind, cancellation
from durable_pools.wire.payloads import PayloadBounds, PayloadError, dumps, dumps_ids

log = logging.getLogger(__name__)

Reply = Finished | Deferred | HandedOver

_ENDLESS_HAND_OVER = (
    "the step raised HandOver with nothing new saved, in a pod that is not draining, so it would "
    "never end: call ctx.save first, or raise RetryAfter to wait"
)
_COMPLETED = b'%b,"status":"completed","output":%b}'
_MAX_NAMED_FIELDS = 2  # in the type of an error


class Replies:
    """`base` is always the part of a reply that says which step or turn it answers."""

    def __init__(self, bounds: PayloadBounds) -> None:
        self._bounds = bounds

    def returned(self, execution: Execution, base: Json, value: Any) -> Finished:
        """`value` is a step's output as JSON, or a turn's decision."""
        head = execution.head
        try:
            if head.step_id is None:
                return self._decided(execution, value)
            # There is no output if middleware has swallowed the step's exception.
            payload = _COMPLETED % (dumps_ids(base)[:-1], value or b"null")
            self._bounds.check(payload)
        except PayloadError as problem:
            log.warning("the output of %s is too large, too deep, or has no exact JSON", head.name)
            message = f"the output of {head.name} {problem}"
            error = {"message": message, "code": "invalid_output", "retryable": False}
            return self.failed(execution, base, error, "InvalidOutput")
        return _finished(execution, payload, True)

    def _decided(self, execution: Execution, decision: Json) -> Finished:
        reply = _finished(execution, encode(decision, self._bounds), decision["status"] != "failed")
        if (error := execution.turn_error) is not None:
            reply.error_type, reply.stack = _type_of(error), _for_a_record(failures.stack_of(error))
        return reply

    def raised(self, execution: Execution, base: Json, error: BaseException) -> Reply:
        if failures.is_hand_over(error) and execution.head.step_id is not None:
            if execution.draining or (execution.checkpoint and execution.checkpoint.has_changed):
                return HandedOver(execution.ticket)
            return self.failed(execution, base, {"message": _ENDLESS_HAND_OVER}, "HandOver")
        seconds = failures.retry_after(error)
        if seconds is not None and execution.head.step_id is not None:
            if execution.cancelled:
                return self.failed(execution, base, cancellation(execution.head.run_id))
            failure = retry_after_exceeded(str(RetryAfter(seconds)))
            return Deferred(seconds, self.failed(execution, base, failure, "RetryAfter"))
        stack = "" if isinstance(error, InvalidValue) else failures.stack_of(error)
        reply = self.failed(execution, base, _described(error, stack, execution), _type_of(error))
        reply.stack = _for_a_record(stack)
        return reply

    def failed(
        self, execution: Execution, base: Json, error: Json, error_type: str = ""
    ) -> Finished:
        reply = {**base, "status": "failed", "error": error}
        for key in error.keys() & {"code", "details"}:  # which user code may have set to anything
            try:
                error[key] = json.loads(encode(error[key], self._bounds))
                self._bounds.check(dumps(reply | {"error": {key: error[key]}}))
            except Exception as problem:
                error[key] = failures.left_out(f"the error's {key}", problem)
        return _finished(execution, dumps(reply), False, error_type)


def _finished(execution: Execution, payload: bytes, ok: bool, error_type: str = "") -> Finished:
    if execution.head.step_id is None:
        return Finished(execution.ticket, Kind.DECISION, payload, ok)
    if execution.events:
        payload = execution.with_events(payload)
    return Finished(execution.ticket, Kind.RESULT, payload, ok, error_type)


def _type_of(error: BaseException) -> str:
    if isinstance(error, InvalidValue):
        kind = str(error.code).title().replace("_", "")  # such as InvalidInput
        return f"{kind} at {' and '.join(error.fields[:_MAX_NAMED_FIELDS])}"
    return type(error).__name__


def _for_a_record(stack: str) -> str:
    """Its start has the step's own frame, and its end has the error."""
    half = MAX_TRACEBACK_CHARACTERS // 2
    short = f"{stack[:half]}\n[...]\n{stack[-half:]}" if len(stack) > 2 * half else stack
    return short.encode(errors="backslashreplace").decode()


def _described(error: BaseException, stack: str, execution: Execution) -> Json:
    if execution.cancelled and (
        isinstance(error, asyncio.CancelledError) or type(error).__name__ == "Cancelled"
    ):
        return cancellation(execution.head.run_id)
    if (fatal := failures.fatal_error_in(error)) is not None:
        message = failures.message_of(fatal)
        log.warning("the step failed for good: %s", message)
        if isinstance(fatal, InvalidValue):
            message = fatal.in_full[: failures.MAX_MESSAGE_CHARACTERS]
        return {"message": message, "retryable": False, **failures.details_of(fatal)}
    message = failures.message_of(error)
    log_failure(log, f"the step failed: {message}", error, stack)
    return {"message": message, "stack": stack[-failures.MAX_MESSAGE_CHARACTERS :]}
