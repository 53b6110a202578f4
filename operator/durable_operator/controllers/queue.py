"""A queue of keys to work on, like the work queue of a Kubernetes controller."""

import asyncio
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)

# The back-off doubles with each failure in a row.
_FIRST_BACKOFF_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 10


class KeyedQueue(Generic[K]):
    """A key is in the queue at most once, and is never given to two tasks at a time.

    Priority 0 is the most urgent. Within a priority, keys come out in the order that they went in,
    so a key that is added again and again cannot starve the others.
    """

    def __init__(self, priorities: int) -> None:
        self._ready: list[dict[K, None]] = [{} for _ in range(priorities)]  # ordered sets
        self._priorities: dict[K, int] = {}  # of each key that is wanted, whether ready or not
        self._working: dict[K, int] = {}  # with the priority at which each was taken
        self._resting: dict[K, asyncio.TimerHandle] = {}
        self._timers: dict[K, tuple[float, asyncio.TimerHandle]] = {}
        self._failures: dict[K, int] = {}
        self._has_ready = asyncio.Event()

    def add(self, key: K, priority: int) -> None:
        """A key that is already wanted keeps its place, unless this is more urgent."""
        before = self._priorities.get(key)
        if before is not None and before <= priority:
            return
        if before is not None:
            self._ready[before].pop(key, None)
        self._priorities[key] = priority
        self._offer(key)

    def add_after(self, key: K, priority: int, delay: float) -> None:
        """Of several such calls for one key, only the one that falls due first counts."""
        loop = asyncio.get_running_loop()
        due = loop.time() + delay
        if key in self._timers:
            if self._timers[key][0] <= due:
                return
            self._timers[key][1].cancel()
        self._timers[key] = due, loop.call_later(delay, self._fall_due, key, priority)

    async def get(self, least_urgent: int | None = None) -> K:
        """The next key, of that priority or a more urgent one. Call `done` or `failed` with it."""
        levels = self._ready if least_urgent is None else self._ready[: least_urgent + 1]
        while not (ready := next(filter(None, levels), None)):
            self._has_ready.clear()
            await self._has_ready.wait()
        key = next(iter(ready))
        del ready[key]
        self._working[key] = self._priorities.pop(key)
        return key

    def done(self, key: K, rest: float = 0) -> None:
        """The key is not given out again for `rest` seconds, even if it is added."""
        self._failures.pop(key, None)
        self._release(key, rest)

    def failed(self, key: K) -> int:
        """The key is given out again after its back-off. Returns its failures in a row."""
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        self.add(key, self._working[key])
        self._release(
            key, min(_FIRST_BACKOFF_SECONDS * 2 ** min(failures - 1, 16), _MAX_BACKOFF_SECONDS)
        )
        return failures

    def end_backoff(self, key: K) -> None:
        """For when whatever made the key fail may have been fixed."""
        if self._failures.pop(key, None) and key in self._resting:
            self._resting[key].cancel()
            self._wake(key)

    def close(self) -> None:
        for timer in (*self._resting.values(), *(timer for _, timer in self._timers.values())):
            timer.cancel()

    def _offer(self, key: K) -> None:
        if key in self._priorities and key not in self._working and key not in self._resting:
            self._ready[self._priorities[key]][key] = None
            self._has_ready.set()

    def _release(self, key: K, rest: float) -> None:
        del self._working[key]
        if rest:
            self._resting[key] = asyncio.get_running_loop().call_later(rest, self._wake, key)
        self._offer(key)

    def _wake(self, key: K) -> None:
        del self._resting[key]
        self._offer(key)

    def _fall_due(self, key: K, priority: int) -> None:
        del self._timers[key]
        self.add(key, priority)
