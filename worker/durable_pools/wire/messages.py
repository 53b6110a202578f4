"""The messages of the engine's protocol, version 1."""

import json
import re
import time
from contextlib import suppress
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct

from durable_pools.wire.payloads import PayloadBounds, PayloadError, decode, dumps

Json = dict[str, Any]


class _Absent:
    def __repr__(self) -> str:
        return "<absent>"


# The input of a step that was given none, as JavaScript's undefined. A null is None.
ABSENT: Any = _Absent()

# Enough of a task's start to hold its ids, which the engine writes before the input.
HEAD_BYTES = 8192

# A member of an object whose value is text, a number or a constant; or else only a member's name.
_TEXT = rb'"[^"\\]*(?:\\.[^"\\]*)*"'
_MEMBER = re.compile(rb"\s*[{,]\s*(%b)\s*:(?:\s*(%b|[-+.\w]+)(?=\s*[,}]))?" % (_TEXT, _TEXT))
_HEAD_BOUNDS = PayloadBounds()
_ATTEMPT = re.compile(rb'"attempt":\s*([0-9]{1,9})[^{}]*}(?:[^{}]*})?\s*$')
_CREATED_AT = re.compile(rb'"createdAt":\s*([0-9]{1,15})[^{}]*}\s*$')


class Kind(StrEnum):
    """A kind of message. The value is the name of the job that carries it."""

    RESULT = "result"
    DECISION = "decision"
    STEP_EVENT = "stepEvent"
    BEAT = "heartbeat"
    TASK = "task"
    START_RUN = "startRun"
    RUN_REQUEST = "runRequest"
    SEND_REPLY = "trial"  # a result for `durable-pools send`, kept out of the engine's queue


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Head(Struct, gc=False):
    """What identifies a step or a workflow turn."""

    run_id: str
    name: str
    seq: int = 0
    step_id: str | None = None  # a turn has none
    task_id: str | None = None  # only a turn has one
    group: str | None = None

    @classmethod
    def of(cls, task: Any) -> "Head":
        if type(task) is dict and type(run_id := task.get("runId")) is str:
            if type(step_id := task.get("stepId")) is str and type(seq := task.get("seq")) is int:
                group = task.get("group")
                group = group if type(group) is str else None
                return cls(run_id, str(task.get("name")), seq, step_id, None, group)
            has_history = type(task.get("history")) is list or "sealed" in task
            if type(name := task.get("workflow")) is str and has_history:
                task_id = task.get("taskId")
                return cls(run_id, name, task_id=task_id if type(task_id) is str else None)
        raise PayloadError("lacks the runId, seq and stepId of a step, and is not a workflow turn")

    def ids(self) -> Json:
        return {"runId": self.run_id, "seq": self.seq, "stepId": self.step_id}


def read_message(data: bytes, bounds: PayloadBounds) -> Any:
    """A job's message, out of the envelope that adonis-queue puts around it.

    The envelope does not count against the bounds, so a message that its sender accepted is read.
    """
    try:
        message = decode(data, bounds)
    except PayloadError as error:
        message = None
        with suppress(PayloadError):
            message = decode(data, bounds.with_envelope())
        if not _is_envelope(message):
            raise error
    if _is_envelope(message):
        message = message["payload"]
        if type(message) is str:
            return decode(message.encode(errors="replace"), bounds)
    return message


def _is_envelope(message: Any) -> bool:
    return type(message) is dict and "runId" not in message and "payload" in message


def read_task(data: bytes, bounds: PayloadBounds) -> tuple[Head, Json]:
    task = read_message(data, bounds)
    return Head.of(task), task


def read_head(data: bytes, bounds: PayloadBounds) -> Head | None:
    """A task's ids, even if its input is too large, too deep or cut short."""
    before_input = data[:HEAD_BYTES].partition(b'"input"')[0].rstrip(b", ")
    ending = b',"history":[]}}' if b'"payload":' in before_input else b',"history":[]}'
    try:
        return read_task(before_input + ending, bounds)[0]
    except PayloadError:  # there is no input, or "input" is the value of an earlier field
        pass
    with suppress(PayloadError):
        return Head.of(leading_members(data) | {"history": []})
    with suppress(PayloadError):
        return read_task(data, bounds)[0]
    return None


def leading_members(data: bytes) -> Json:
    """A task's members up to its first list or object. It may be cut short, or enveloped."""
    first = at = 0
    while found := _MEMBER.match(data, at, HEAD_BYTES):
        if found[2] is None and (found[1] != b'"payload"' or b'"runId"' in data[first:at]):
            break
        at = found.end()
        first = at if found[2] is None else first
    with suppress(PayloadError):
        if type(members := decode(data[first:at] + b"}", _HEAD_BOUNDS)) is dict:
            return members
    return {}


def failure(head: Head, error: Json) -> Json:
    """A step's failed result, or a turn's decision to fail its run."""
    ids = head.ids()
    if head.step_id is None:
        ids = {"taskId": head.task_id, "runId": head.run_id, "commands": []}
    return {**ids, "status": "failed", "error": error}


def worker_failure(reason: str, retryable: bool = True) -> Json:
    """The error for a job that failed outside its handler, in the engine's own words."""
    return {"message": f"remote step worker failed: {reason}", "retryable": retryable}


def timeout_failure(seconds: float) -> Json:
    return {
        "message": f"the step timed out after {seconds:g}s",
        "code": "timeout",
        "retryable": True,
    }


def no_handler_failure(head: Head) -> Json:
    if head.step_id is None:
        return {"message": f"no workflow registered for {head.name}", "code": "no_workflow"}
    return {"message": f"no handler for {head.name}", "retryable": False}


def sealed_failure() -> Json:
    return {
        "message": "the task is sealed, and this worker cannot open it: set "
        "`messages: { seal: false }` in the engine's config/durable.ts, and remove any `secret` or "
        "`crypto` from its transport's own `messages`, since those seal regardless",
        "code": "sealed",
        "retryable": False,
    }


def cancellation(run_id: str) -> Json:
    return {"message": f"run {run_id} was cancelled", "code": "cancelled", "retryable": False}


def run_has_failed(run_id: str) -> Json:
    message = f"the step was not started, since run {run_id} had failed"
    return {"message": message, "code": "run_failed", "retryable": False}


class _Error(Struct):
    retryable: Any = None


class _Result(Struct):
    error: _Error | None = None


def is_last_answer(result: bytes) -> bool:
    """Whether a result is a success, or a failure that the engine will not retry."""
    with suppress(ValueError, RecursionError):
        error = msgspec.json.decode(result, type=_Result).error
        return error is None or error.retryable is False
    return False


def created_at(data: bytes) -> int | None:
    """When a job of adonis-queue was first queued. Its envelope has that after the payload."""
    found = _CREATED_AT.search(data[-256:])
    return int(found[1]) if found else None


def attempt_of(data: bytes) -> int | None:
    """For a task that is too large to parse. The engine writes the attempt after the input."""
    found = _ATTEMPT.search(data[-512:])
    return int(found[1]) if found else None


def beat(head: Head, group: str, progress: bytes | None) -> bytes:
    """Tells the engine that a step or turn is still running."""
    message = {"runId": head.run_id, "seq": head.seq, "group": group, "at": now_ms()}
    if head.step_id is not None:
        message["stepId"] = head.step_id
    if progress is not None:
        message["progress"] = json.loads(progress)
    return dumps(message)


def live_event(head: Head, instance: str, event: bytes) -> bytes:
    """A step's event, for dashboards that follow the control channel."""
    envelope = {"type": "step.progress", "runId": head.run_id, "seq": head.seq, "name": head.name}
    start = dumps({"kind": "event", "from": instance, "event": {**envelope, "at": now_ms()}})
    return start[:-2] + b',"event":' + event + b"}}"
