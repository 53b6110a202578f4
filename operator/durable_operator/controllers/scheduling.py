"""Decides which object is reconciled next, so that one which fails or is slow delays no other."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterable
from typing import NoReturn

from durable_operator.cluster.cache import Cache
from durable_operator.controllers.queue import KeyedQueue
from durable_operator.metrics import OperatorMetrics
from durable_operator.model.objects import Key

log = logging.getLogger(__name__)

_URGENT, _ROUTINE = range(2)
# After a slow reconcile, an object waits four times as long as that took. So it gets a fifth of the
# operator's time at most.
_SLOW_SECONDS = 0.02
_REST_FACTOR = 4


class Scheduler:
    """One queue for both controllers. A broker's key is the one that has no namespace."""

    def __init__(self, cache: Cache, metrics: OperatorMetrics) -> None:
        self._pools = cache.pools.items
        self._metrics = metrics
        self._queue = KeyedQueue[Key](2)

    def reconcile(self, keys: Iterable[Key], urgently: bool = False) -> None:
        """The oldest pool goes first, and so is the one to get a queue that has come free."""
        for key in sorted(keys, key=self._seniority):
            self._queue.add(key, _URGENT if urgently or not key.namespace else _ROUTINE)

    def reconcile_after(self, key: Key, delay: float) -> None:
        self._queue.add_after(key, _ROUTINE, delay)

    def reconcile_edited(self, key: Key) -> None:
        """An edit may have fixed whatever made the object fail."""
        self._queue.end_backoff(key)
        self.reconcile([key])

    async def run(self, reconcile: Callable[[Key], None]) -> NoReturn:
        """`reconcile` does no I/O, so each call sees the cache as it stands at one moment."""
        try:
            while True:
                key = await self._queue.get()
                began = time.thread_time()
                try:
                    reconcile(key)
                except Exception:
                    self._metrics.errors.labels("plan").inc()
                    if self._queue.failed(key) == 1:
                        log.exception("%s cannot be reconciled", key)
                else:
                    took = time.thread_time() - began
                    self._metrics.reconciles.observe(took)
                    self._queue.done(key, rest=_REST_FACTOR * took if took > _SLOW_SECONDS else 0)
                await asyncio.sleep(0)  # a full queue would otherwise starve the reads and writes
        finally:
            self._queue.close()

    def _seniority(self, key: Key) -> tuple[float, Key]:
        return self._pools[key].meta.seniority if key in self._pools else (-math.inf, key)
