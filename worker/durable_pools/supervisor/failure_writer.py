"""Stores the records of this worker's failures, and keeps the pool's within their bounds."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

from durable_pools.logs import ThrottledLog
from durable_pools.queues.errors import BrokerError, BrokerRefused
from durable_pools.queues.failures import FailureStore, Label, trim_records
from durable_pools.supervisor.failures import Failures

log = logging.getLogger(__name__)

# A flood of failures must not become a load on the store. So a worker writes at most this many
# records or about this many bytes at a time, and then pauses.
_MAX_RECORDS = 100
_MAX_BYTES = 2**18
_PAUSE_SECONDS = 0.25
_LAST_WRITE_SECONDS = 3


class FailureWriter:
    def __init__(
        self,
        store: FailureStore,
        queues: Sequence[str],
        failures: Failures,
        max_age: float,
        store_ms: Callable[[], float],
    ) -> None:
        self._store = store
        self._queues = queues
        self._failures = failures
        self._max_age_ms = round(max_age * 1000)
        self._store_ms = store_ms
        self._sending: list[tuple[Label, bytes]] = []
        # If records have just been switched off, the pool's old ones go too.
        self._must_trim = not failures.max_count
        self._has_work = asyncio.Event()
        self._throttled = ThrottledLog(log)

    def wake(self) -> None:
        self._has_work.set()

    async def run(self) -> NoReturn:
        while True:
            if self._is_done:
                self._has_work.clear()
                await self._has_work.wait()
            size = 0
            try:
                size = await self._write()
            except BrokerError as error:
                log.debug("%s", error)  # the lease loop warns of an outage
            await asyncio.sleep(_PAUSE_SECONDS * max(size / _MAX_BYTES, 1))

    async def finish(self) -> None:
        """For a worker that is stopping, once `run` has ended."""
        with suppress(BrokerError, TimeoutError):
            async with asyncio.timeout(_LAST_WRITE_SECONDS):
                while not self._is_done:
                    await self._write()

    @property
    def _is_done(self) -> bool:
        return not (self._failures.unwritten.count or self._sending or self._must_trim)

    async def _write(self) -> int:
        """Returns how many bytes it sent. After an outage, the next call sends the same."""
        failures, sending = self._failures, self._sending
        size = sum(label.size for label, _ in sending)
        while failures.unwritten.count and len(sending) < _MAX_RECORDS and size < _MAX_BYTES:
            sending.append(failures.unwritten.pop_oldest().as_stored(failures.max_record_bytes))
            size += sending[-1][0].size
        try:
            if sending:
                await self._store.put(sending, self._max_age_ms)
            self._sending, self._must_trim = [], True
            since_ms = round(self._store_ms()) - self._max_age_ms
            bounds = failures.max_count, failures.max_bytes, since_ms
            await trim_records(self._store, self._queues, *bounds)
        except BrokerRefused as error:
            self._throttled.warn("refused", f"records of failures are not being kept: {error}")
        self._sending, self._must_trim = [], False
        return size
