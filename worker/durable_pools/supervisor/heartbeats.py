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

log = logging.getLogger(__name__)

# Seconds. The worker is not told a step's timeoutMs, so it beats often.
_TICK = 0.1
_STEP_BEAT = 1
_TURN_BEAT = 5
_CHANGED_HEARTBEATS = 1
_ALL_HEARTBEATS = 10

# The most live events in one tick. Each is a message to every engine and worker of the namespace.
_EVENTS = 100
_EVENTS_BYTES = 2**18


class Heartbeats:
    def __init__(
        self, presence: Presence, table: JobTable, descriptor: Json, status: Callable[[], Json]
    ) -> None:
        self._presence = presence
        self._table = table
        self._names = [  # A candidate replays no workflow, so the engine must not see its versions.
            name
            for name in dict.fromkeys(table.names.values())
            if not (name.is_workflow and table.rollout.is_candidate)
        ]
        self._instance = descriptor["instanceId"]
        self._descriptor = dumps(descriptor)
        self._hash = descriptor_hash(descriptor)
        self._status = status
        self._events: list[bytes] = []
        self._events_bytes = 0
        self._last_beats: deque[bytes] = deque(maxlen=10_000)
        self._written: dict[ServedName, object] = {}
        self._changed_at = self._all_at = 0.0
        self._throttled = ThrottledLog(log)

    def show(self, entry: Entry, event: bytes) -> None:
        """Publish a step's event live, unless there are too many. Its result keeps it anyway."""
        if len(self._events) < _EVENTS and self._events_bytes < _EVENTS_BYTES and entry.head:
            self._events.append(live_event(entry.head, self._instance, event))
            self._events_bytes += len(event)

    def pickup_beats(self, entries: Sequence[Entry]) -> list[bytes]:
        """For a transport whose engine expects a beat as each step starts, unless the task says."""
        beats = []
        for entry in entries:
            entry.beat_at = entry.claimed_at + _STEP_BEAT
            if b'"lazyPickupBeat":true' not in entry.job.data and entry.head:
                beats.append(beat(entry.head, entry.name.tokens[0], None))
        return beats

    def last_beat(self, entry: Entry) -> None:
        """Send any progress that a step reported just before it ended."""
        if entry.progress is not entry.progress_sent and entry.head:
            self._last_beats.append(beat(entry.head, entry.name.tokens[0], entry.progress))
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
            await asyncio.sleep(_TICK)

    async def withdraw(self) -> None:
        with suppress(BrokerError):  # they expire by themselves
            await self._send_events()
            await self._presence.withdraw([each for name in self._names for each in name.tokens])

    async def _announce(self, now: float) -> None:
        if beats := self._due_beats(now):
            await self._presence.beat(beats)
        await self._send_events()
        if now >= self._changed_at:
            self._changed_at = now + _CHANGED_HEARTBEATS
            if is_full_round := now >= self._all_at:
                self._all_at = now + _ALL_HEARTBEATS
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
            # A job that another worker has taken is that worker's to speak for.
            if is_due and entry.job in self._table.leases.held and entry.head:
                entry.beat_at = now + (_TURN_BEAT if entry.head.step_id is None else _STEP_BEAT)
                beats.append(beat(entry.head, entry.name.tokens[0], entry.progress))
                self._show_progress(entry)
        return beats

    def _show_progress(self, entry: Entry) -> None:
        if entry.progress is not entry.progress_sent:
            entry.progress_sent = entry.progress
            event = b'{"at":%d,"level":"info","message":"progress","data":%b}'
            self.show(entry, event % (now_ms(), entry.progress))

    def _changed_heartbeats(self, now: float) -> dict[str, bytes]:
        """By token. A change in memory or CPU alone waits for the next full round."""
        heartbeats: dict[str, bytes] = {}
        status = self._status()
        urgent = [status.get(key) for key in ("concurrency", "draining", "heldBy", "crashesInARow")]
        deferred = Counter(entry.name for entry in self._table.deferred.values())
        for name in self._names:
            counters = name.counters(now, with_ages=self._table.rollout.is_active)
            if self._written.get(name) != (
                state := (counters, name.limits, deferred[name], urgent)
            ):
                self._written[name] = state
                own = {**status, "queue": counters.to_wire()}
                if name.limits:
                    own["limits"] = [asdict(limit) for limit in name.limits]
                if name.batching:
                    own["batchSize"] = name.batching.max_size
                if deferred[name]:
                    own["deferred"] = deferred[name]
                heartbeat = dumps({"ts": now_ms(), "status": own, "descriptorHash": self._hash})
                heartbeats |= dict.fromkeys(name.tokens, heartbeat)
        return heartbeats


async def announce_starting(presence: Presence, token: str) -> NoReturn:
    """Until cancelled, let the operator tell a slow start from a pod that cannot reach Redis."""
    try:
        while True:
            await asyncio.sleep(2)  # most apps have started before the first
            try:
                await presence.announce_starting(token)
            except BrokerError as error:
                log.debug("%s", error)  # it is warned of once the app has started
    finally:
        await presence.close()
