"""Tells the engine and the operator that the worker and its steps are alive."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

from durable_pools.queues.errors import BrokerError
from durable_pools.queues.protocols import Presence
from durable_pools.runtime.logs import Sparingly
from durable_pools.runtime.supervisor.lanes import Claim, Lane
from durable_pools.wire.descriptor import descriptor_hash
from durable_pools.wire.messages import Json, beat, live_event, now_ms
from durable_pools.wire.payloads import dumps

log = logging.getLogger(__name__)

# Seconds. The worker is not told a step's timeoutMs, so it beats often.
_TICK = 0.1
_BEAT = 1
_TURN_BEAT = 5
_CHANGED_STATUS = 1
_ALL_STATUS = 10


class Announcer:
    def __init__(
        self,
        presence: Presence,
        lanes: Sequence[Lane],
        descriptor: Json,
        status: Callable[[], Json],
    ) -> None:
        self._presence = presence
        self._lanes = lanes
        self._instance = descriptor["instanceId"]
        self._descriptor = dumps(descriptor)
        self._hash = descriptor_hash(descriptor)
        self._status = status
        self._events: deque[bytes] = deque(maxlen=10_000)  # live only, so the oldest can go
        self._last_beats: deque[bytes] = deque(maxlen=10_000)
        self._written: dict[Lane, object] = {}
        self._changed_at = self._all_at = 0.0
        self._sparingly = Sparingly(log)

    def event(self, claim: Claim, event: bytes) -> None:
        if claim.head is not None:
            self._events.append(live_event(claim.head, self._instance, event))

    def pickup_beat(self, claim: Claim) -> bytes | None:
        """None if the task lets it wait, as the next beat will, or be skipped."""
        claim.beat_at = claim.claimed_at + _BEAT
        if b'"lazyPickupBeat":true' in claim.job.data or claim.head is None:
            return None
        return beat(claim.head, claim.lane.tokens[0], None)

    def last_beat(self, claim: Claim) -> None:
        """Progress that a step reported just before it ended."""
        if claim.progress is not claim.progress_sent and claim.head:
            self._last_beats.append(beat(claim.head, claim.lane.tokens[0], claim.progress))
            self._show_progress(claim)

    def refresh(self) -> None:
        """Write everything at the next tick."""
        self._changed_at = self._all_at = 0

    async def run(self) -> NoReturn:
        while True:
            try:
                await self._announce(time.monotonic())
            except BrokerError as error:
                self._sparingly.warn("outage", f"heartbeats are not getting through: {error}")
                self.refresh()
                await asyncio.sleep(0.4)
            await asyncio.sleep(_TICK)

    async def withdraw(self) -> None:
        with suppress(BrokerError):  # they expire by themselves
            await self._send_events()
            await self._presence.withdraw([token for lane in self._lanes for token in lane.tokens])

    async def _announce(self, now: float) -> None:
        if beats := self._due_beats(now):
            await self._presence.beat(beats)
        await self._send_events()
        if now >= self._changed_at:
            heartbeats, descriptor = self._due_status(now)
            if heartbeats:
                await self._presence.advertise(heartbeats, descriptor)

    async def _send_events(self) -> None:
        if self._events:
            events = list(self._events)
            self._events.clear()
            await self._presence.broadcast(events)

    def _due_beats(self, now: float) -> list[bytes]:
        beats = list(self._last_beats)
        self._last_beats.clear()
        for lane in self._lanes:
            for claim in lane.running:
                moved = claim.progress is not claim.progress_sent
                if (now < claim.beat_at and not moved) or claim.head is None:
                    continue
                claim.beat_at = now + (_TURN_BEAT if claim.head.step_id is None else _BEAT)
                beats.append(beat(claim.head, lane.tokens[0], claim.progress))
                self._show_progress(claim)
        return beats

    def _show_progress(self, claim: Claim) -> None:
        if claim.progress is not claim.progress_sent:
            claim.progress_sent = claim.progress
            event = b'{"at":%d,"level":"info","message":"progress","data":%b}'
            self.event(claim, event % (now_ms(), claim.progress))

    def _due_status(self, now: float) -> tuple[dict[str, bytes], bytes | None]:
        everything = now >= self._all_at
        self._changed_at = now + _CHANGED_STATUS
        if everything:
            self._all_at = now + _ALL_STATUS
        status, heartbeats = self._status(), {}
        telling = [
            status.get(key) for key in ("concurrency", "draining", "heldBy", "crashesInARow")
        ]
        for lane in self._lanes:
            counters = lane.counters(now)
            if not everything and self._written.get(lane) == (counters, telling):
                continue
            self._written[lane] = (counters, telling)
            heartbeat = {
                "ts": now_ms(),
                "status": {**status, "queue": counters.to_wire()},
                "descriptorHash": self._hash,
            }
            for token in lane.tokens:
                heartbeats[token] = dumps(heartbeat)
        return heartbeats, self._descriptor if everything else None
