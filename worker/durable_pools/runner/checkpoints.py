"""A checkpoint as it is stored: a digest of the step's input, a space, and the value as JSON.

A run's id can be used again, or a run retried with a corrected input. A checkpoint of the old input
would then give a wrong result, so it is ignored.
"""

import json
from typing import Any

from durable_pools.errors import FatalError
from durable_pools.values.problems import InvalidValue, Unwritable
from durable_pools.values.writing import encode
from durable_pools.wire.messages import read_task
from durable_pools.wire.payloads import PayloadBounds, PayloadError

MAX_BYTES = 2**16


class _Bounds(PayloadBounds):
    def too_large(self, size: int, is_partial: bool = False) -> PayloadError:
        return PayloadError(
            f"is {'at least ' if is_partial else ''}{size} bytes, over the limit of {MAX_BYTES}: "
            "keep the data elsewhere, and save only how far the step has come"
        )


class Checkpoint:
    """Of one start of one step."""

    def __init__(self, data: bytes, bounds: PayloadBounds, stored: bytes | None = None) -> None:
        """`data` is the job's. It is read again, since the step may have changed its own input."""
        from hashlib import sha256  # slow to import, and most workers have no checkpoints

        head, task = read_task(data, bounds)
        same_input = json.dumps([head.name, task.get("input")], sort_keys=True)
        self._step = head.name
        self._bounds = _Bounds(max_bytes=MAX_BYTES, max_depth=bounds.max_depth)
        self._prefix = b"%b " % sha256(same_input.encode()).hexdigest()[:16].encode()
        self.stored = self._at_start = (
            stored if stored and stored.startswith(self._prefix) else None
        )

    @property
    def value(self) -> Any:
        return self.stored and value_of(self.stored)

    @property
    def has_changed(self) -> bool:
        return self.stored != self._at_start

    def as_stored(self, value: Any) -> bytes:
        try:
            return self._prefix + encode(value, self._bounds)
        except Unwritable as error:
            raise InvalidValue(self._step, "checkpoint", [error.problem]) from error.__cause__
        except PayloadError as error:
            message = f"the checkpoint of {self._step} {error}"
            raise FatalError(message, "invalid_checkpoint") from error.__cause__


def value_of(stored: bytes) -> Any:
    return json.loads(stored.partition(b" ")[2])
