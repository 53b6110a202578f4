"""The record of one failure. It is stored, and is also the file that `durable-pools replay` reads.

A reader ignores fields that it does not know, so each new field needs a default.
"""

import json
from typing import Any, Self

import msgspec
from msgspec import Struct

from durable_pools.wire.messages import Json

MAX_LOG_LINES = 40
MAX_LINE_CHARACTERS = 500
MAX_TRACEBACK_CHARACTERS = 2**14


class FailureRecord(Struct, frozen=True, kw_only=True, rename="camel"):
    id: str
    run_id: str
    step: str  # or the workflow, for a turn
    step_id: str | None = None  # a turn has none
    attempt: int | None = None
    failed_at: int = 0  # in milliseconds since 1970
    pod: str | None = None
    release: str | None = None  # the pod's ReplicaSet
    image: str | None = None
    # False if the engine was not told, since the job was to run again: after a crash, or on the
    # stable release after a candidate's failure.
    published: bool = True
    error_type: str = ""
    message: str = ""
    traceback: str = ""
    log: list[str] = []
    task: Json | None = None  # as the engine sent it, with the input
    checkpoint: Any = None  # the last value that the step had saved
    left_out: str | None = None  # why there is no task

    def to_json(self) -> Json:
        return {each.encode_name: getattr(self, each.name) for each in msgspec.structs.fields(self)}

    def to_wire(self, indent: int | None = None) -> bytes:
        """An input may have half a surrogate pair, which only an escape can keep."""
        text = json.dumps(self.to_json(), ensure_ascii=False, indent=indent)
        return text.encode(errors="backslashreplace")

    @classmethod
    def from_json(cls, fields: object) -> Self:
        """Raises ValueError."""
        return msgspec.convert(fields, cls)

    def summary(self) -> Self:
        """Without the parts that may be large."""
        return msgspec.structs.replace(self, task=None, checkpoint=None, traceback="", log=[])


def release_of(pod: str) -> str:
    """Kubernetes names a pod after its ReplicaSet, with a hyphen and five characters added."""
    return pod[:-5].removesuffix("-")
