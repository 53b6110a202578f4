"""What a worker says of a failure besides the error itself: where it happened, and a record of it.

`Failures` is a part of the job table, and does no I/O. `failure_writer.py` stores what it keeps.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from durable_pools.queues.failures import BYTES_OVER_QUOTA, KeptFailures, Label
from durable_pools.queues.jobs import Settlement
from durable_pools.runner.checkpoints import Checkpoint
from durable_pools.supervisor.records import Entry
from durable_pools.wire.directives import Directives
from durable_pools.wire.failures import FailureRecord, release_of
from durable_pools.wire.messages import Kind, attempt_of, now_ms, read_task
from durable_pools.wire.payloads import PayloadBounds, PayloadError, dumps

_MAX_ID_CHARACTERS = 2048
_MAX_MESSAGE_CHARACTERS = 8192


@dataclass(frozen=True, slots=True, kw_only=True)
class UnwrittenRecord:
    """Its task is not yet parsed, since in a flood of failures most records are never written."""

    record: FailureRecord
    queue: str
    data: bytes  # the job's, unless the record says why it is left out
    checkpoint: bytes | None  # as it is stored
    bounds: PayloadBounds

    @property
    def size(self) -> int:
        texts = self.record.message, self.record.traceback, *self.record.log
        return len(self.data) + len(self.checkpoint or b"") + sum(map(len, texts))

    def as_stored(self, max_bytes: int) -> tuple[Label, bytes]:
        data = self._with_task().to_wire()
        if self.data and len(data) > max_bytes:
            data = replace(self.record, left_out=_too_large(len(data), max_bytes)).to_wire()
        return Label.of(self.record, len(data), self.queue), data

    def _with_task(self) -> FailureRecord:
        if self.record.left_out:
            return self.record
        try:
            _, task = read_task(self.data, self.bounds)
        except PayloadError as error:
            return replace(self.record, left_out=f"the task {error}")
        saved = None
        if self.checkpoint:
            with suppress(ValueError):
                saved = Checkpoint(self.data, self.bounds, self.checkpoint).value
        attempt = task.get("attempt")
        attempt = attempt if type(attempt) is int else 1
        return replace(self.record, task=task, checkpoint=saved, attempt=attempt)


class Failures:
    """With the defaults, it names no pod and keeps no record."""

    def __init__(self, pod: str | None = None, max_count: int = 0, max_bytes: int = 0) -> None:
        self.pod = pod
        self.image: str | None = None
        self.recorded_ms = 0  # the time of the latest record
        self.max_count = max_count
        self.max_bytes = self._own_max_bytes = max_bytes
        self.unwritten = KeptFailures[UnwrittenRecord](lambda each: each.size)

    @property
    def max_record_bytes(self) -> int:
        return self.max_bytes // 4

    def obey(self, directives: Directives) -> None:
        if self.pod:  # The operator forgets a pod that is deleted by force, though it may run on.
            images = directives.images
            self.image = images.get(self.pod) or images.get(release_of(self.pod)) or self.image
        self.max_bytes = BYTES_OVER_QUOTA if directives.is_over_quota else self._own_max_bytes

    def with_pod(self, entry: Entry, settlement: Settlement) -> Settlement:
        """Adds an event to a step's failed result, which the engine's dashboard shows in its log.

        The error's message stays as it is, since a workflow may compare it or show it to its users.
        """
        message = settlement.message
        if not (self.pod and message) or message.kind is Kind.DECISION:
            return settlement
        where = {"pod": self.pod, "release": release_of(self.pod)}
        where |= {"image": self.image} if self.image else {}
        # A job that has killed its pods is failed by the next one, in which it never runs.
        verb = "Failed in" if entry.ticket >= 0 else "Reported by"
        text = f"{verb} {', '.join(map(' '.join, where.items()))}"
        event = dumps({"at": now_ms(), "level": "error", "message": text, "data": where})
        payload = message.payload
        if payload.endswith(b"]}"):  # a result's events come last
            payload = b"%b,%b]}" % (payload[:-2], event)
        else:
            payload = b'%b,"events":[%b]}' % (payload[:-1], event)
        return replace(settlement, message=replace(message, payload=payload))

    def record(
        self,
        entry: Entry,
        error_type: str,
        message: str,
        *,
        at_ms: int,
        checkpoint: bytes | None,
        published: bool,
    ) -> None:
        if not self.max_count:
            return
        self.recorded_ms = at_ms
        job, head = entry.job, entry.head
        is_too_large = job.size > self.max_record_bytes
        record = FailureRecord(
            id=os.urandom(4).hex(),
            run_id=head.run_id[:_MAX_ID_CHARACTERS] if head else "",
            step=head.name[:_MAX_ID_CHARACTERS] if head else entry.name.name,
            step_id=head.step_id[:_MAX_ID_CHARACTERS] if head and head.step_id else None,
            attempt=attempt_of(job.data),
            failed_at=at_ms,
            pod=self.pod,
            release=self.pod and release_of(self.pod),
            image=self.image,
            published=published,
            error_type=error_type[:_MAX_ID_CHARACTERS] or "Error",
            message=message[:_MAX_MESSAGE_CHARACTERS],
            traceback=entry.stack,
            log=list(entry.lines or ()),
            left_out=_too_large(job.size, self.max_record_bytes) if is_too_large else None,
        )
        unwritten = UnwrittenRecord(
            record=record,
            queue=job.queue,
            data=b"" if is_too_large else job.data,
            checkpoint=checkpoint,
            bounds=entry.bounds,
        )
        self.unwritten.add((record.step, record.error_type), unwritten)
        self.unwritten.trim(self.max_count, self.max_bytes)


class _Error(msgspec.Struct):
    message: Any = ""


class _Reply(msgspec.Struct):
    error: _Error


def message_in(settlement: Settlement) -> str:
    if settlement.message:
        with suppress(ValueError, RecursionError):
            return str(msgspec.json.decode(settlement.message.payload, type=_Reply).error.message)
    return settlement.reason


def _too_large(size: int, max_bytes: int) -> str:
    return (
        f"with its task the record would be {size} bytes or more, over the limit of {max_bytes}. "
        "That is a quarter of maxFailureBytes, and less while the namespace is over its quota"
    )
