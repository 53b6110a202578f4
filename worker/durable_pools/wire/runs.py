"""What `kubectl durable` asks a pod about a run, and what the pod answers.

The plugin and the pod may be of different versions. So a reader ignores fields that it does not
know, and each new field needs a default.
"""

import json
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Self

import msgspec
from msgspec import Struct

from durable_pools.wire.failures import FailureRecord

SOCKET_NAME = "durable-pools.sock"  # in the worker container's temporary folder


class _Message(Struct, kw_only=True, omit_defaults=True, rename="camel"):
    def to_wire(self) -> str:
        """One line of ASCII."""
        return json.dumps(msgspec.to_builtins(self))

    @classmethod
    def from_wire(cls, text: str | bytes) -> Self:
        """Raises ValueError."""
        return msgspec.convert(json.loads(text), cls)


class Topic(StrEnum):
    RUN = "run"  # the run's jobs in the pool's queues, and its failures
    HELD = "held"  # only the run's jobs that this worker holds
    FAILURES = "failures"  # a summary of each failure, of the run or of all runs
    RECORD = "record"  # those summaries, with one whole record in the place of its own


class Question(_Message, kw_only=True):
    topic: Topic
    run_id: str | None = None
    record_id: str | None = None  # with RECORD. Unset, it is the latest.


class StepState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    PUT_OFF = "put off"


class LiveStep(_Message, kw_only=True):
    """A step or a turn that has not ended. Times are in milliseconds since 1970."""

    step: str
    step_id: str | None = None
    seq: int = 0
    state: StepState
    queue: str
    why: str | None = None  # it is not running
    # While it is in its queue:
    place: int | None = None  # 1 is next
    queued_at: int | None = None
    is_queue_paused: bool = False
    until: int | None = None  # if it is put off
    # While a worker holds it:
    pod: str | None = None
    image: str | None = None
    started_at: int | None = None
    progress: Any = None
    log: list[str] = []


class Answer(_Message, kw_only=True):
    steps: list[LiveStep] = []
    failures: list[FailureRecord] = []  # the latest first
    gaps: list[str] = []  # each says what could not be searched, and why

    def add_held(self, held: Sequence[LiveStep]) -> None:
        """A worker knows more of its own jobs than the store does, so its word replaces that."""
        known = {(each.step, each.step_id) for each in held}
        pods = {None, *(each.pod for each in held)}
        others = [x for x in self.steps if (x.step, x.step_id) not in known or x.pod not in pods]
        self.steps = [*others, *held]
