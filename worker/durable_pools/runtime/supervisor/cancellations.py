"""Which runs have been cancelled, as heard on the control channel."""

import asyncio
import logging
from collections.abc import Callable
from typing import NoReturn

from durable_pools.queues.errors import BrokerError
from durable_pools.queues.protocols import Presence
from durable_pools.runtime.logs import Sparingly
from durable_pools.runtime.supervisor.lanes import Claim
from durable_pools.wire.messages import cancelled_run, now_ms

log = logging.getLogger(__name__)

_REMEMBERED = 10_000


class Cancellations:
    def __init__(self) -> None:
        self._heard_ms: dict[str, int] = {}

    def covers(self, claim: Claim) -> bool:
        """A cancelled run's compensations, and its steps after a retry, must still run.

        The engine numbers compensations below zero.
        """
        if not self._heard_ms or claim.head is None or claim.head.seq < 0:
            return False
        return claim.job.enqueued_ms <= self._heard_ms.get(claim.head.run_id, -1)

    async def listen(self, presence: Presence, on_cancel: Callable[[], None]) -> NoReturn:
        sparingly = Sparingly(log)
        while True:
            try:
                await presence.control.open()
                while True:
                    if (run_id := cancelled_run(await presence.control.next())) is not None:
                        self._heard_ms[run_id] = now_ms()
                        if len(self._heard_ms) > _REMEMBERED:
                            del self._heard_ms[next(iter(self._heard_ms))]
                        on_cancel()
            except BrokerError as error:
                sparingly.warn("outage", f"cancellations are not being heard: {error}")
                await asyncio.sleep(0.25)
