"""All that a store in memory holds, and the link by which its clients reach it."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection
from typing import Protocol, TypeVar

from durable_pools.queues.memory.jobs import StoredJob, StoredQueue
from durable_pools.queues.memory.limits import Limits

T = TypeVar("T")


class Link(Protocol):
    def __call__(self, operation: Callable[[], T], /) -> Awaitable[T]:
        """Carries one call. It may raise BrokerError, before or after the operation has run."""


async def direct_link(operation: Callable[[], T], /) -> T:
    await asyncio.sleep(0)
    return operation()


def _real_ms() -> int:
    return int(time.time() * 1000)


class MemoryStore:
    """With `announces_jobs`, a new job wakes one waiting worker. Without it, workers poll."""

    def __init__(self, now_ms: Callable[[], int] = _real_ms, announces_jobs: bool = True) -> None:
        self.now_ms = now_ms
        self.announces_jobs = announces_jobs
        self.queues: defaultdict[str, StoredQueue] = defaultdict(StoredQueue)
        self.limits: defaultdict[str, Limits] = defaultdict(Limits)  # by scope
        self.refusing: set[str] = set()  # the queues on which every operation fails
        self.listeners: defaultdict[str, list[Callable[[bytes], None]]] = defaultdict(list)
        self._values: dict[str, tuple[bytes, float]] = {}  # each with when it expires
        self._wakeups: set[str] = set()  # the queues whose wake-up no worker has taken
        self._waiting: dict[asyncio.Future[Collection[str]], Collection[str]] = {}

    def add(self, queue: str, data: bytes, priority: float = 0, delay_ms: int = 0) -> StoredJob:
        now_ms = self.now_ms()
        job = self.queues[queue].add(
            data, priority, now_ms, now_ms + delay_ms if delay_ms else None
        )
        self.wake_a_worker(queue)
        return job

    def put(self, key: str, value: bytes, seconds: float) -> None:
        self._values[key] = value, self.now_ms() + 1000 * seconds

    def get(self, key: str) -> bytes | None:
        value, ends_ms = self._values.get(key, (None, 0))
        return value if ends_ms > self.now_ms() else None

    def remove(self, key: str) -> None:
        self._values.pop(key, None)

    def live_keys(self) -> list[str]:
        return [key for key in self._values if self.get(key) is not None]

    def publish(self, channel: str, *messages: bytes) -> None:
        for listener in self.listeners[channel]:
            for message in messages:
                listener(message)

    def wake_a_worker(self, queue: str) -> None:
        """The one that has waited longest, or else the next to wait."""
        for waiter, queues in self._waiting.items():
            if queue in queues and not waiter.done():
                return waiter.set_result((queue,))
        return self._wakeups.add(queue)

    def drop_wakeup(self, queue: str) -> None:
        self._wakeups.discard(queue)

    def wakeup(self, queues: Collection[str]) -> asyncio.Future[Collection[str]]:
        """Gives the queue whose wake-up the caller has taken."""
        self._waiting = {each: x for each, x in self._waiting.items() if not each.done()}
        waiter: asyncio.Future[Collection[str]] = asyncio.get_running_loop().create_future()
        if (queue := next((each for each in queues if each in self._wakeups), None)) is None:
            self._waiting[waiter] = queues
        else:
            self._wakeups.remove(queue)
            waiter.set_result((queue,))
        return waiter
