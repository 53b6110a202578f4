"""Writes each object's status and Events, and only when there is something new to say."""

import logging
import math
import secrets
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from durable_operator.api.base import API_VERSION
from durable_operator.cluster.cache import Objects
from durable_operator.cluster.client import EVENTS, Api, ApiError
from durable_operator.controllers.writer import Urgency, Writer
from durable_operator.model.objects import MANAGER, Json, Key, Meta
from durable_operator.model.problems import Event, timestamp

log = logging.getLogger(__name__)

# Seconds.
_COUNTS_EVERY = 2  # between status writes that change only numbers
_SAME_EVENT = 10  # within which an Event is not repeated

_MOST_EVENTS = 25  # of one object that wait to be written. Any more are only logged.
_WRITTEN_AT_ONCE = ("observedGeneration", "conditions", "replicas", "credentials")


@dataclass(slots=True)
class _Record:
    meta: Meta
    status: Json
    # The last write: when it began, what was sent, and what the API server made of that.
    written_at: float = -math.inf
    sent: Json | None = None
    stored: Json | None = None
    events: deque[Json] = field(default_factory=deque)
    told_at: dict[Event, float] = field(default_factory=dict)


def _stage(status: Json) -> list[object]:
    return [status.get("rollout", {}).get(part) for part in ("phase", "requested")]


class Reporter:
    """For the objects of one kind."""

    def __init__(
        self, kind: str, objects: Objects[Any], api: Api, writer: Writer, clock: Callable[[], float]
    ) -> None:
        self._kind = kind
        self._objects = objects
        self._api = api
        self._writer = writer
        self._clock = clock
        self._records: dict[Key, _Record] = {}

    def report(self, meta: Meta, status: Json, events: Iterable[Event]) -> None:
        record = self._records.get(meta.key)
        if record is None or record.meta.uid != meta.uid:
            record = self._records[meta.key] = _Record(meta, status)
        record.status = status
        self._submit_status(record)
        for event in events:
            self._add_event(record, event)

    def forget(self, key: Key) -> None:
        self._records.pop(key, None)

    def _outdated_status(self, record: _Record) -> Json | None:
        """The status that the object has, if that is not the one that it should have."""
        key = record.meta.key
        live = self._objects.items.get(key)
        if self._records.get(key) is not record or live is None or live.meta.uid != record.meta.uid:
            return None
        # An older CRD drops the fields that it lacks, and writing them again would not help.
        is_written = (record.sent, record.stored) == (record.status, live.status)
        return None if live.status == record.status or is_written else dict(live.status)

    def _submit_status(self, record: _Record) -> None:
        if (live := self._outdated_status(record)) is None:
            return
        is_urgent = any(record.status.get(part) != live.get(part) for part in _WRITTEN_AT_ONCE)
        is_urgent |= _stage(record.status) != _stage(live)
        self._writer.submit(
            f"the status of {self._kind} {record.meta.key}",
            Urgency.STATUS,
            partial(self._write_status, record),
            0 if is_urgent else record.written_at + _COUNTS_EVERY - self._clock(),
        )

    async def _write_status(self, record: _Record) -> None:
        if self._outdated_status(record) is None:
            return
        meta, status, record.written_at = record.meta, record.status, self._clock()
        body = await self._api.set_part(
            self._objects.resource, meta.key, meta.uid, "status", status
        )
        stored = body.get("status", {})
        record.sent, record.stored = (None, None) if stored == status else (status, stored)
        self._objects.put(body)
        self._submit_status(record)  # it may have changed while it was being written

    def _add_event(self, record: _Record, event: Event) -> None:
        """Until a status has been written, each plan finds the same news again."""
        now = self._clock()
        record.told_at = {e: at for e, at in record.told_at.items() if now - at < _SAME_EVENT}
        if event in record.told_at and not event.reason.startswith("Scaled"):
            return
        level = logging.WARNING if event.warning else logging.INFO
        log.log(level, "%s %s: %s: %s", self._kind, record.meta.key, event.reason, event.message)
        if len(record.events) < _MOST_EVENTS:
            record.told_at[event] = now
            record.events.append(self._event_body(record.meta, event, now))
            self._submit_event(record)

    def _submit_event(self, record: _Record) -> None:
        name = f"an Event of {self._kind} {record.meta.key}"
        self._writer.submit(name, Urgency.REMARK, partial(self._write_event, record))

    async def _write_event(self, record: _Record) -> None:
        """One at a time, so that objects take turns. An Event's name stops a retry doubling it."""
        if not record.events or self._records.get(record.meta.key) is not record:
            return
        try:
            await self._api.create(EVENTS, record.events[0])
        except ApiError as error:
            if error.transient and error.status != 409:
                raise
            log.debug("an Event of %s %s was refused: %s", self._kind, record.meta.key, error)
        record.events.popleft()
        if record.events:
            self._submit_event(record)

    def _event_body(self, meta: Meta, event: Event, now: float) -> Json:
        about = {"apiVersion": API_VERSION, "kind": self._kind, "uid": meta.uid}
        return {
            "metadata": {
                "name": f"{meta.key.name}.{round(now * 1e6):x}{secrets.token_hex(2)}",
                "namespace": meta.key.namespace or "default",
            },
            "involvedObject": about | meta.key._asdict(),
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message[:1000],
            "source": {"component": MANAGER},
            "firstTimestamp": timestamp(now),
            "lastTimestamp": timestamp(now),
            "count": 1,
        }
