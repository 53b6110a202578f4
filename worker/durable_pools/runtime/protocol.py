"""What the supervisor and a runner say to each other, and how it crosses a socket.

A ticket is the supervisor's number for one run of one job.
"""

import marshal
from collections.abc import Callable
from typing import Any, Protocol, TypedDict


class Brief(TypedDict):
    """What a runner is told before it starts."""

    steps: list[str]
    workflows: list[str]
    partition: str | None
    max_bytes: int
    max_depth: int


class Manifest(TypedDict):
    """What a runner will serve, and what its app asks for where the settings are silent."""

    steps: list[str]
    registrations: list[dict[str, Any]]  # one for each workflow, as in the descriptor
    timeouts: dict[str, float]
    concurrency: Any
    address: dict[str, list[str]]  # each value that the app's workers give for a part of it


class Commands(Protocol):
    def start(self, batch: list[tuple[int, bytes]]) -> None: ...

    def cancel(self, ticket: int) -> None: ...

    def drain(self) -> None: ...

    def close(self) -> None: ...


class Reports(Protocol):
    def ready(self, manifest: Manifest) -> None: ...

    def refused(self, reason: str, exit_code: int) -> None:
        """The runner cannot start."""

    def finished(self, ticket: int, kind: str, payload: bytes, ok: bool) -> None: ...

    def rejected(self, ticket: int, reason: str) -> None:
        """The job's data cannot be read."""

    def event(self, ticket: int, event: bytes) -> None: ...

    def progress(self, ticket: int, value: bytes) -> None: ...

    def step_event(self, event: bytes) -> None:
        """A step that ran inside a workflow turn."""


class Sender:
    """Stands in for the other side: each method call is written as a frame."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write

    def __getattr__(self, method: str) -> Callable[..., None]:
        def send(*arguments: Any) -> None:
            body = marshal.dumps((method, arguments))  # both ends are the same interpreter
            self._write(len(body).to_bytes(4) + body)

        setattr(self, method, send)
        return send


class Receiver:
    """Turns frames back into method calls on `target`."""

    def __init__(self, target: Commands | Reports) -> None:
        self._target = target
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
            method, arguments = marshal.loads(buffer[4:end])
            del buffer[:end]
            getattr(self._target, method)(*arguments)
