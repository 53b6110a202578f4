"""Which runs have been cancelled, as heard on the control channel."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from typing import NoReturn

from durable_pools.logs import ThrottledLog
from durable_pools.queues.errors import BrokerError
from durable_pools.queues.protocols import Feed
from durable_pools.supervisor.records import Entry
from durable_pools.wire.messages import cancelled_run, now_ms

log = logging.getLogger(__name__)

_REMEMBERED = 10_000


class Cancellations:
    def __init__(self) -> None:
        self._heard_ms: dict[str, int] = {}  # by run

    def among(self, entries: Iterable[Entry]) -> list[Entry]:
        """Those whose runs were cancelled after they were queued.

        A cancelled run's compensations, which the engine numbers below zero, must still run. So
        must the steps that it queues once it is retried.
        """
        if not self._heard_ms:
            return []
        return [
            entry
            for entry in entries
            if (head := entry.head)
            and head.seq >= 0
            and entry.job.enqueued_ms <= self._heard_ms.get(head.run_id, -1)
        ]

    async def listen(self, control: Feed, on_cancel: Callable[[], None]) -> NoReturn:
        throttled = ThrottledLog(log)
        while True:
            try:
                await control.open()
                while True:
                    if (run_id := cancelled_run(await control.next())) is not None:
                        self._heard_ms[run_id] = now_ms()
                        if len(self._heard_ms) > _REMEMBERED:
                            del self._heard_ms[next(iter(self._heard_ms))]
                        on_cancel()
            except BrokerError as error:
                throttled.warn("outage", f"cancellations are not being heard: {error}")
                await asyncio.sleep(0.25)
