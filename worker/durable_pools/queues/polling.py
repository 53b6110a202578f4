"""When to poll the queues of a store that does not announce new jobs."""

import asyncio
import time
from contextlib import suppress

from durable_pools.queues.options import LeaseOptions


class Poller:
    """While the queues are empty, the pause between polls doubles, up to a maximum."""

    def __init__(self, options: LeaseOptions) -> None:
        self._shortest = self._pause = options.poll_interval
        self._longest = options.poll_interval * options.idle_backoff_max
        self._polled_at = time.monotonic()
        self._interrupted = asyncio.Event()

    async def is_time(self) -> bool:
        """Waits until the next poll is due. Returns False if it is interrupted first."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._polled_at + self._pause - time.monotonic()):
                await self._interrupted.wait()
            self._interrupted.clear()
            return False
        self._polled_at = time.monotonic()
        self._pause = min(2 * self._pause, self._longest)
        return True

    def interrupt(self) -> None:
        self._interrupted.set()

    def found_jobs(self) -> None:
        """Goes back to the shortest pause."""
        if self._pause > self._shortest:
            self._pause = self._shortest
            self.interrupt()
