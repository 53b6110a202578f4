"""Writes status and Events, only when there is something new to say."""

import logging
import time
from functools import partial
from typing import Any

from durable_operator.api.base import API_VERSION
from durable_operator.cluster.cache import Store
from durable_operator.cluster.client import EVENTS, Api, ApiError
from durable_operator.cluster.work import Urgency, Work
from durable_operator.plan.objects import MANAGER, Json, Key, Meta
from durable_operator.plan.problems import Event, timestamp

log = logging.getLogger(__name__)

_COUNTS_EVERY = 2  # seconds between status writes that change only numbers
_SAME_EVENT = 10  # seconds within which an Event is not repeated
_MAX_EVENTS = 5000
_TELLING = ("observedGeneration", "conditions", "replicas", "credentials")


class Reporter:
    def __init__(self, api: Api, work: Work) -> None:
        self._api = api
        self._work = work
        self._written_at: dict[str, float] = {}
        self._told_at: dict[tuple[str, Event], float] = {}

    def forget(self, uid: str) -> None:
        self._written_at.pop(uid, None)

    def status(self, store: Store[Any], meta: Meta, status: Json) -> bool:
        """Returns whether the object already has this status."""
        live = store.items[meta.key].status
        if status == live:
            return True
        telling = any(status.get(part) != live.get(part) for part in _TELLING)
        if telling or time.monotonic() >= self._written_at.get(meta.uid, 0) + _COUNTS_EVERY:
            thing = f"the status of {store.resource.plural} {meta.key}"
            self._work.submit(
                thing, Urgency.STATUS, partial(self._write_status, store, meta, status)
            )
        return False

    def event(self, kind: str, meta: Meta, event: Event) -> None:
        """Until a status has been written, each plan finds the same news again."""
        now = time.monotonic()
        while self._told_at and now - next(iter(self._told_at.values())) > _SAME_EVENT:
            del self._told_at[next(iter(self._told_at))]
        if (meta.uid, event) in self._told_at and not event.reason.startswith("Scaled"):
            return
        self._told_at.setdefault((meta.uid, event), now)
        level = logging.WARNING if event.warning else logging.INFO
        log.log(level, "%s %s: %s: %s", kind, meta.key, event.reason, event.message)
        self._queue_event(_event_body(kind, meta, event))

    async def _write_status(self, store: Store[Any], meta: Meta, status: Json) -> None:
        if meta.key in store.items and store.items[meta.key].status != status:
            self._written_at[meta.uid] = time.monotonic()
            store.put(
                await self._api.set_part(store.resource, meta.key, meta.uid, "status", status)
            )

    def _queue_event(self, body: Json) -> None:
        if self._work.pending(Urgency.EVENT) < _MAX_EVENTS:
            write = partial(self._write_event, body)
            self._work.submit(f"Event {Key.of(body)}", Urgency.EVENT, write)

    async def _write_event(self, body: Json) -> None:
        try:
            await self._api.create(EVENTS, body)
        except ApiError as error:
            if error.transient:  # no later plan will find this news; its name stops a double
                self._queue_event(body)
            raise


def _event_body(kind: str, meta: Meta, event: Event) -> Json:
    at = timestamp(time.time())
    about = {"apiVersion": API_VERSION, "kind": kind, "uid": meta.uid, **meta.key._asdict()}
    return {
        "metadata": {
            "name": f"{meta.key.name}.{time.time_ns():x}",
            "namespace": meta.key.namespace or "default",
        },
        "involvedObject": about,
        "type": "Warning" if event.warning else "Normal",
        "reason": event.reason,
        "message": event.message[:1000],
        "source": {"component": MANAGER},
        "firstTimestamp": at,
        "lastTimestamp": at,
        "count": 1,
    }
