"""Writes each object's status and Events, and only when there is something new to say.

Every message that the operator publishes passes through `report` here, which hides passwords.
"""

import logging
import math
import secrets
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

from durable_operator.api.base import API_VERSION
from durable_operator.cluster.cache import Objects
from durable_operator.cluster.client import EVENTS, Api, ApiError
from durable_operator.controllers.writer import Urgency, Writer
from durable_operator.model.objects import MANAGER, Json, Key, Meta
from durable_operator.model.problems import KubernetesEvent, safe_excerpt, timestamp
from durable_operator.reasons import Reason

log = logging.getLogger(__name__)


_COUNTS_INTERVAL_SECONDS = 2  # between status writes that change only numbers
# A busy pool's numbers change all the time, and a write costs the operator more than a reconcile.
# So objects take turns at such writes, at this rate, unless that would make one wait too long.
_COUNTS_WRITES_PER_SECOND = 20
_MAX_TURN_WAIT_SECONDS = 10
_SAME_EVENT_SECONDS = 10  # within which an Event is not repeated

_MAX_PENDING_EVENTS = 25  # of one object that wait to be written. Any more are only logged.
_WRITTEN_AT_ONCE = ("observedGeneration", "conditions", "replicas", "credentials")
_WRITTEN_OUT_OF_TURN = ("readyReplicas", "rollout")
_MAX_MESSAGE_CHARS = 1000  # of a condition or an Event
# Each of these Events is for one decision, so two that are alike are not duplicates.
_NEVER_DUPLICATES = (Reason.SCALED_UP, Reason.SCALED_DOWN)


@dataclass(slots=True, kw_only=True)
class _Reported:
    """What one object's status should be, and the Events that wait to be written for it."""

    meta: Meta
    status: Json
    # The last write: when it began, what was sent, and what the API server made of that.
    written_at: float = -math.inf
    sent: Json | None = None
    stored: Json | None = None
    turn_at: float | None = None  # its turn to write a change of numbers, if it has taken one
    events: deque[Json] = field(default_factory=deque)
    added_at: dict[KubernetesEvent, float] = field(default_factory=dict)


def _rollout_progress(status: Json) -> list[object]:
    return [status.get("rollout", {}).get(part) for part in ("phase", "reason", "requested")]


_safe_message = lru_cache(maxsize=256)(safe_excerpt)  # most pools have the same few, all the time


def _with_safe_messages(status: Json) -> Json:
    def safe(part: Json, max_chars: int | None = None) -> Json:
        return part | {"message": _safe_message(part["message"], max_chars)}

    status = status | {"conditions": [safe(c, _MAX_MESSAGE_CHARS) for c in status["conditions"]]}
    if "warnings" in status:
        status["warnings"] = [safe(warning) for warning in status["warnings"]]
    if "rollout" in status:
        status["rollout"] = safe(status["rollout"])
    return status


class StatusReporter:
    """For the objects of one kind."""

    def __init__(
        self, kind: str, objects: Objects[Any], api: Api, writer: Writer, clock: Callable[[], float]
    ) -> None:
        self._kind = kind
        self._objects = objects
        self._api = api
        self._writer = writer
        self._clock = clock
        self._records: dict[Key, _Reported] = {}
        self._next_turn_at = -math.inf

    def report(self, meta: Meta, status: Json, events: Iterable[KubernetesEvent]) -> None:
        status = _with_safe_messages(status)
        record = self._records.get(meta.key)
        if record is None or record.meta.uid != meta.uid:
            record = self._records[meta.key] = _Reported(meta=meta, status=status)
        record.status = status
        self._submit_status(record)
        for event in events:
            message = safe_excerpt(event.message, _MAX_MESSAGE_CHARS)
            self._add_event(record, replace(event, message=message))

    def forget(self, key: Key) -> None:
        self._records.pop(key, None)

    def _outdated_status(self, record: _Reported) -> Json | None:
        """The status that the object has, if that is not the one that it should have."""
        key = record.meta.key
        live = self._objects.items.get(key)
        if self._records.get(key) is not record or live is None or live.meta.uid != record.meta.uid:
            return None
        # If the CRDs are managed apart from the chart, they may be behind the operator. The API
        # server then drops the fields that they lack, and writing those again would never end.
        is_written = record.sent == record.status and record.stored == live.status
        return None if live.status == record.status or is_written else dict(live.status)

    def _submit_status(self, record: _Reported) -> None:
        if (live := self._outdated_status(record)) is None:
            return
        self._writer.submit(
            f"the status of {self._kind} {record.meta.key}",
            Urgency.STATUS,
            partial(self._write_status, record),
            self._delay(record, live),
        )

    def _delay(self, record: _Reported, live: Json) -> float:
        """The seconds until the record's status should replace the `live` one."""
        status = record.status
        is_urgent = any(status.get(part) != live.get(part) for part in _WRITTEN_AT_ONCE)
        if is_urgent or _rollout_progress(status) != _rollout_progress(live):
            return 0
        now = self._clock()
        earliest = record.written_at + _COUNTS_INTERVAL_SECONDS
        if any(status.get(part) != live.get(part) for part in _WRITTEN_OUT_OF_TURN):
            return earliest - now
        if record.turn_at is None:
            record.turn_at = min(max(self._next_turn_at, now), now + _MAX_TURN_WAIT_SECONDS)
            self._next_turn_at = record.turn_at + 1 / _COUNTS_WRITES_PER_SECOND
        return max(earliest, record.turn_at) - now

    async def _write_status(self, record: _Reported) -> None:
        record.turn_at = None
        if self._outdated_status(record) is None:
            return
        meta = record.meta
        status = record.status
        record.written_at = self._clock()
        body = await self._api.set_part(
            self._objects.resource, meta.key, meta.uid, "status", status
        )
        stored = body.get("status", {})
        was_pruned = stored != status
        record.sent = status if was_pruned else None
        record.stored = stored if was_pruned else None
        self._objects.put(body)
        self._submit_status(record)  # it may have changed while it was being written

    def _add_event(self, record: _Reported, event: KubernetesEvent) -> None:
        """Drops duplicates. Until a new status is written, each plan gives its Event again."""
        now = self._clock()
        record.added_at = {
            e: at for e, at in record.added_at.items() if now - at < _SAME_EVENT_SECONDS
        }
        if event in record.added_at and event.reason not in _NEVER_DUPLICATES:
            return
        level = logging.WARNING if event.warning else logging.INFO
        log.log(level, "%s %s: %s: %s", self._kind, record.meta.key, event.reason, event.message)
        if len(record.events) < _MAX_PENDING_EVENTS:
            record.added_at[event] = now
            record.events.append(self._event_body(record.meta, event, now))
            self._submit_event(record)

    def _submit_event(self, record: _Reported) -> None:
        name = f"an Event of {self._kind} {record.meta.key}"
        self._writer.submit(name, Urgency.LOW, partial(self._write_event, record))

    async def _write_event(self, record: _Reported) -> None:
        """Writes one Event, so that objects take turns.

        A retry is safe: the Event's name is fixed, so a second copy is refused with a 409.
        """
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

    def _event_body(self, meta: Meta, event: KubernetesEvent, now: float) -> Json:
        about = {"apiVersion": API_VERSION, "kind": self._kind, "uid": meta.uid}
        return {
            "metadata": {
                "name": f"{meta.key.name}.{round(now * 1e6):x}{secrets.token_hex(2)}",
                "namespace": meta.key.namespace or "default",
            },
            "involvedObject": about | meta.key._asdict(),
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message,
            "source": {"component": MANAGER},
            "firstTimestamp": timestamp(now),
            "lastTimestamp": timestamp(now),
            "count": 1,
        }
