"""What the supervisor and a runner say to each other.

A ticket is the supervisor's number for one start of one job.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Struct, msgpack

from durable_pools.wire.batches import Batching
from durable_pools.wire.fairness import Path
from durable_pools.wire.limits import Limit
from durable_pools.wire.messages import Kind


class _Message(Struct, tag=True, array_like=True, gc=False):
    pass


class Start(_Message):
    """If these are steps of a batch function, they are one call of it."""

    jobs: list[tuple[int, bytes]]  # each ticket, with its job's data
    checkpoints: dict[int, bytes] | None = None  # by ticket, as they are stored


class Cancel(_Message):
    ticket: int


class AskStarted(_Message):
    """Follows the Start of jobs that have limits. The runner answers with Started."""

    tickets: list[int]


class Drain(_Message):
    """The worker has been told to stop, which steps can see as `ctx.draining`."""


class Close(_Message):
    """Leave the app's lifespan, and end."""


Command = Start | Cancel | AskStarted | Drain | Close


class Manifest(Struct):
    """What a runner will serve, and the app's own choices, which apply where nothing is set."""

    steps: list[str]
    registrations: list[dict[str, Any]]  # one for each workflow, as in the descriptor
    timeouts: dict[str, float]
    concurrency: Any
    address: dict[str, list[str]]  # each value that the app's workers give for a part of it
    limits: dict[str, tuple[Limit, ...]] = {}  # by step, whether or not it is served
    fair_by: dict[str, Path] = {}  # by step
    all_names: list[str] = []  # of the app's steps and workflows, served or not
    batching: dict[str, Batching] = {}  # by step
    capabilities: list[str] = []
    input_fields: dict[str, list[str]] = {}  # by step: see wire/input_fields.py


class Ready(_Message):
    manifest: Manifest
    import_seconds: float | None = None  # None if the app was imported by its own program
    lifespan_seconds: float = 0


class Refused(_Message):
    """The runner cannot start."""

    reason: str
    exit_code: int


class Finished(_Message):
    """A step's result or a turn's decision, ready for the engine."""

    ticket: int
    kind: Kind
    payload: bytes
    ok: bool
    error_type: str = ""  # such as KeyError. The operator shows it, so it holds no user's data.
    stack: str = ""  # for the record of a failure, even one whose result has no stack


class Started(_Message):
    """These steps have begun, so their starts now count in their limits' rates."""

    tickets: list[int]


class Split(_Message):
    """The call of these steps' batch has failed, and which of them caused that is not known."""

    tickets: list[int]


class Charge(_Message):
    ticket: int
    limit: str
    amount: int


class Deferred(_Message):
    """The step raised RetryAfter."""

    seconds: float
    failure: Finished  # for a job that may not be put off any longer


class Save(_Message):
    ticket: int
    checkpoint: bytes  # as it is to be stored


class HandedOver(_Message):
    """The step raised HandOver."""

    ticket: int


class BadTask(_Message):
    """The job's data cannot be read."""

    ticket: int
    reason: str


class Event(_Message):
    ticket: int
    event: bytes


class Progress(_Message):
    ticket: int
    value: bytes


class Logged(_Message):
    """A line of the log. It is sent at once, so that a crash does not lose it."""

    tickets: list[int]  # several, if it is from a batch's function
    line: str


class InnerStep(_Message):
    """An event about a step that ran inside a workflow turn."""

    event: bytes


Report = (
    Ready
    | Refused
    | Finished
    | Started
    | Split
    | Charge
    | Deferred
    | Save
    | HandedOver
    | BadTask
    | Event
    | Progress
    | Logged
    | InnerStep
)

encode = msgpack.Encoder().encode
decode_command: Callable[[bytearray], Command] = msgpack.Decoder(Command).decode
decode_report: Callable[[bytearray], Report] = msgpack.Decoder(Report).decode
