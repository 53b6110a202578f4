"""The messages of the engine's protocol, version 1."""

import json
import time
from enum import StrEnum
from typing import Any

from msgspec import Struct

from durable_pools.wire.payloads import Limits, PayloadError, decode, dumps

Json = dict[str, Any]

# Enough of a task's start to hold its ids, which the engine writes before the input.
HEAD_BYTES = 8192


class Kind(StrEnum):
    """A kind of message. The value is the name of the job that carries it."""

    RESULT = "result"
    DECISION = "decision"
    STEP_EVENT = "stepEvent"
    BEAT = "heartbeat"
    TASK = "task"
    START_RUN = "startRun"
    RUN_REQUEST = "runRequest"
    SEND_REPLY = "trial"  # a result for `durable-pools send`, which goes on a plain list


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Head(Struct, gc=False):
    """What identifies a step or a workflow turn."""

    run_id: str
    name: str
    seq: int = 0
    step_id: str | None = None  # a turn has none

    @classmethod
    def of(cls, task: Any) -> "Head":
        if type(task) is dict and type(run_id := task.get("runId")) is str:
            if type(step_id := task.get("stepId")) is str and type(seq := task.get("seq")) is int:
                return cls(run_id, str(task.get("name")), seq, step_id)
            has_history = type(task.get("history")) is list or "sealed" in task
            if type(name := task.get("workflow")) is str and has_history:
                return cls(run_id, name)
        raise PayloadError("lacks the runId, seq and stepId of a step, and is not a workflow turn")

    def ids(self) -> Json:
        return {"runId": self.run_id, "seq": self.seq, "stepId": self.step_id}


def read_message(data: bytes, limits: Limits) -> Any:
    """A job's message, out of the envelope that adonis-queue puts around it."""
    message = decode(data, limits)
    if type(message) is dict and "runId" not in message and "payload" in message:
        message = message["payload"]
        if type(message) is str:
            return decode(message.encode(errors="replace"), limits)
    return message


def read_task(data: bytes, limits: Limits) -> tuple[Head, Json]:
    task = read_message(data, limits)
    return Head.of(task), task


def read_head(data: bytes, limits: Limits) -> Head | None:
    """A task's ids, even if its input is too large, too deep or cut short."""
    before_input = data[:HEAD_BYTES].partition(b'"input"')[0].rstrip(b", ")
    ending = b',"history":[]}}' if b'"payload":' in before_input else b',"history":[]}'
    for candidate in (before_input + ending, data):
        try:
            return read_task(candidate, limits)[0]
        except PayloadError:
            continue
    return None


def failure(head: Head, error: Json) -> Json:
    return {**head.ids(), "status": "failed", "error": error}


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


def cancelled_run(message: bytes) -> str | None:
    """The run that a control message cancels. Nearly all of that channel is other traffic."""
    if b'"cancel"' not in message:
        return None
    try:
        parsed = decode(message, Limits())
    except PayloadError:
        return None
    match parsed:
        case {"kind": "cancel", "runId": str(run_id)}:
            return run_id
    return None
