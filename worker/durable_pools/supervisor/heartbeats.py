"""Tells the engine and the operator that the worker and its steps are alive.

A heartbeat is about the worker, and a beat is about one step.
"""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import NoReturn

from durable_pools.logs import ThrottledLog
from durable_pools.queues.errors import BrokerError
from durable_pools.queues.protocols import Presence
from durable_pools.supervisor.jobs import JobTable
from durable_pools.supervisor.records import Entry, ServedName
from durable_pools.wire.descriptor import descriptor_hash
from durable_pools.wire.messages import Json, beat, live_event, now_ms
from durable_pools.wire.payloads import dumps
from durable_pools.wire.status import first_names

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
# A beat renews a step's timeoutMs. A task does not say what that is, so beats are frequent.
_STEP_BEAT_SECONDS = 1
_TURN_BEAT_SECONDS = 5
_CHANGED_HEARTBEATS_SECONDS = 1
_ALL_HEARTBEATS_SECONDS = 10
_URGENT_FIELDS = (
    "concurrency",
    "draining",
    "heldBy",
    "crashesInARow",
    "isolating",
    "suspectGroups",
)

# The most live events in one tick. Each is a message to every engine and worker of the namespace.
_MAX_EVENTS = 100
_MAX_EVENTS_BYTES = 2**18


class Heartbeats:
    def __init__(
        self,
        presence: Presence,
        table: JobTable,
        descriptor: Json,
        status: Callable[[], Json],
        all_names: Sequence[str] = (),
    ) -> None:
        self._presence = presence
        self._table = table
        self._names = [  # A candidate runs no turns, so the engine must not route any to it.
            name
            for name in dict.fromkeys(table.names.values())
            if not (name.is_workflow and table.rollout.is_candidate)
        ]
        self._instance = descriptor["instanceId"]
        self._descriptor = dumps(descriptor)
        self._hash = descriptor_hash(descriptor)
        self._status = status
        self._image_steps = first_names(all_names)
        self._events: list[bytes] = []
        self._events_bytes = 0
        self._last_beats: deque[bytes] = deque(maxlen=10_000)
        self._written: dict[ServedName, object] = {}
        self._changed_at = self._all_at = 0.0
        self._throttled = ThrottledLog(log)

    def show(self, entry: Entry, event: bytes) -> None:
        """Publish a step's event live, unless there are too many. Its result keeps it anyway."""
        if (
            len(self._events) < _MAX_EVENTS
            and self._events_bytes < _MAX_EVENTS_BYTES
            and entry.head
        ):
            self._events.append(live_event(entry.head, self._instance, event))
            self._events_bytes += len(event)

    def pickup_beats(self, entries: Sequence[Entry]) -> list[bytes]:
        """For an engine that expects a beat as each step is claimed, unless the task opts out."""
        beats = []
        for entry in entries:
            entry.beat_at = entry.claimed_at + _STEP_BEAT_SECONDS
            if b'"lazyPickupBeat":true' not in entry.job.data and entry.head:
                beats.append(beat(entry.head, entry.name.groups[0], None))
        return beats

    def last_beat(self, entry: Entry) -> None:
        """Send any progress that a step reported just before it ended."""
        if entry.progress is not entry.progress_sent and entry.head:
            self._last_beats.append(beat(entry.head, entry.name.groups[0], entry.progress))
            self._show_progress(entry)

    def refresh(self) -> None:
        """Write every heartbeat at the next tick."""
        self._changed_at = self._all_at = 0

    async def run(self) -> NoReturn:
        while True:
            try:
                await self._announce(time.monotonic())
            except BrokerError as error:
                self._throttled.warn("outage", f"heartbeats are not getting through: {error}")
                self.refresh()
                await asyncio.sleep(0.4)
            await asyncio.sleep(_TICK_SECONDS)

    async def withdraw(self) -> None:
        with suppress(BrokerError):  # the keys expire by themselves
            await self._send_events()
            await self._presence.withdraw([each for name in self._names for each in name.groups])

    async def _announce(self, now: float) -> None:
        if beats := self._due_beats(now):
            await self._presence.beat(beats)
        await self._send_events()
        if now >= self._changed_at:
            self._changed_at = now + _CHANGED_HEARTBEATS_SECONDS
            if is_full_round := now >= self._all_at:
                self._all_at = now + _ALL_HEARTBEATS_SECONDS
                self._written.clear()
            if changed := self._changed_heartbeats(now):
                await self._presence.advertise(changed, self._descriptor if is_full_round else None)

    async def _send_events(self) -> None:
        if self._events:
            events, self._events, self._events_bytes = self._events, [], 0
            await self._presence.broadcast(events)

    def _due_beats(self, now: float) -> list[bytes]:
        beats = list(self._last_beats)
        self._last_beats.clear()
        for entry in self._table.unended():
            is_due = now >= entry.beat_at or entry.progress is not entry.progress_sent
            # If another worker has taken the job, that worker sends its beats.
            if is_due and self._table.leases.is_open(entry.job) and entry.head:
                entry.beat_at = now + (
                    _TURN_BEAT_SECONDS if entry.head.step_id is None else _STEP_BEAT_SECONDS
                )
                beats.append(beat(entry.head, entry.name.groups[0], entry.progress))
                self._show_progress(entry)
        return beats

    def _show_progress(self, entry: Entry) -> None:
        if entry.progress is not entry.progress_sent:
            entry.progress_sent = entry.progress
            event = b'{"at":%d,"level":"info","message":"progress","data":%b}'
            self.show(entry, event % (now_ms(), entry.progress))

    def _changed_heartbeats(self, now: float) -> dict[str, bytes]:
        """By group. A change in memory or CPU alone waits for the next full round."""
        heartbeats: dict[str, bytes] = {}
        status = self._status()
        urgent = [status.get(key) for key in _URGENT_FIELDS]
        deferred = Counter(entry.name for entry in self._table.states.deferred.values())
        for name in self._names:
            counters = name.counters(now, with_ages=self._table.rollout.is_active)
            if self._written.get(name) != (
                state := (counters, name.limits, deferred[name], urgent)
            ):
                self._written[name] = state
                own = {**status, "queue": counters.to_wire()}
                if name.limits:
                    own["limits"] = [asdict(limit) for limit in name.limits]
                if name is self._names[0]:
                    own["imageSteps"] = self._image_steps
                if name.batching:
                    own["batchSize"] = name.batching.max_size
                if name.input_fields is not None:
                    own["inputFields"] = name.input_fields
                if deferred[name]:
                    own["deferred"] = deferred[name]
                heartbeat = dumps({"ts": now_ms(), "status": own, "descriptorHash": self._hash})
                heartbeats |= dict.fromkeys(name.groups, heartbeat)
        return heartbeats


async def announce_starting(presence: Presence, group: str) -> NoReturn:
    """Until cancelled, let the operator tell a slow start from a pod that cannot reach Redis."""
    try:
        while True:
            await asyncio.sleep(2)  # most apps have started before the first
            try:
                await presence.announce_starting(group)
            except BrokerError as error:
                log.debug("%s", error)  # it is warned of once the app has started
    finally:
        await presence.close()
