"""Carries out the controllers' writes to the API server, so that no reconcile waits for one."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from enum import IntEnum
from typing import NoReturn

from durable_operator.cluster.client import ApiError
from durable_operator.controllers.queue import KeyedQueue

log = logging.getLogger(__name__)

# A write should look up what is wanted when it runs, since it may have waited or be a retry.
Write = Callable[[], Awaitable[None]]

_WRITERS = 6
_SCALE_UP_WRITERS = 4  # these take only scale-ups, so that no slow write can delay one
_THROTTLE_SECONDS = 1  # for which all writers pause after the API server answers 429
_LOG_INTERVAL_SECONDS = 5


class Urgency(IntEnum):
    SCALE_UP = 0
    CHILDREN = 1
    STATUS = 2
    LOW = 3  # Events and pod annotations


class Writer:
    """Keeps only the newest write of each name. One that raises is tried again, with back-off."""

    def __init__(self, on_error: Callable[[], None]) -> None:
        self._on_error = on_error
        self._queue = KeyedQueue[str](len(Urgency))
        self._writes: dict[str, Write] = {}
        self._resume_at = self._log_at = 0.0

    def submit(self, name: str, urgency: Urgency, write: Write, delay: float = 0) -> None:
        """`name` says what is written. Two writes of one name never run at the same time."""
        self._writes[name] = write
        if delay > 0:
            self._queue.add_after(name, urgency, delay)
        else:
            self._queue.add(name, urgency)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for least_urgent in [None] * _WRITERS + [Urgency.SCALE_UP] * _SCALE_UP_WRITERS:
                    tasks.create_task(self._keep_writing(least_urgent))
        finally:
            self._queue.close()

    async def _keep_writing(self, least_urgent: Urgency | None) -> NoReturn:
        loop = asyncio.get_running_loop()
        while True:
            name = await self._queue.get(least_urgent)
            await asyncio.sleep(self._resume_at - loop.time())
            write = self._writes.pop(name, None)
            try:
                if write:
                    await write()
            except Exception as error:  # one object's write must not stop the others'
                assert write is not None
                self._writes.setdefault(name, write)
                self._report(name, error, self._queue.failed(name), loop.time())
            else:
                self._queue.done(name)

    def _report(self, name: str, error: Exception, failures: int, now: float) -> None:
        self._on_error()
        if not isinstance(error, ApiError):
            if failures == 1:
                log.error("cannot write %s", name, exc_info=error)
            return
        if error.status == 429:
            self._resume_at = now + _THROTTLE_SECONDS
        if now >= self._log_at:
            self._log_at = now + _LOG_INTERVAL_SECONDS
            log.warning("cannot write %s: %s", name, error)
