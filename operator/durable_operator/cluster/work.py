"""A queue of writes, in which the urgent go first and only the newest for each thing is kept."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Hashable
from enum import IntEnum
from typing import NoReturn

from durable_operator.cluster.client import ApiError

log = logging.getLogger(__name__)

Write = Callable[[], Awaitable[None]]
WRITERS = 8


class Urgency(IntEnum):
    SCALE = 0
    CHILDREN = 1
    STATUS = 2
    EVENT = 3


class Work:
    def __init__(self, on_error: Callable[[], None]) -> None:
        self._on_error = on_error
        self._queues: list[dict[Hashable, Write]] = [{} for _ in Urgency]
        self._running: set[Hashable] = set()
        self._available = asyncio.Event()
        self._resume_at = self._logged_at = 0.0

    def pending(self, urgency: Urgency) -> int:
        return len(self._queues[urgency])

    def submit(self, thing: Hashable, urgency: Urgency, write: Write) -> None:
        for queue in self._queues:
            if queue is not self._queues[urgency]:
                queue.pop(thing, None)
        self._queues[urgency][thing] = write
        self._available.set()

    async def run(self) -> NoReturn:
        """One writer. A write that fails is dropped: its owner asks again if it still matters."""
        while True:
            await asyncio.sleep(self._resume_at - time.monotonic())
            if (taken := self._take()) is None:
                self._available.clear()
                await self._available.wait()
                continue
            thing, write = taken
            self._running.add(thing)
            try:
                await write()
            except ApiError as error:
                self._failed(thing, error)
            finally:
                self._running.discard(thing)

    def _take(self) -> tuple[Hashable, Write] | None:
        for queue in self._queues:
            for thing in queue:
                if thing not in self._running:
                    return thing, queue.pop(thing)
        return None

    def _failed(self, thing: Hashable, error: ApiError) -> None:
        self._on_error()
        now = time.monotonic()
        if error.transient:  # so all writers wait
            self._resume_at = now + 1
        if now > self._logged_at + 5:
            self._logged_at = now
            log.warning("cannot write %s: %s", thing, error)
