"""Where a store keeps the records of failures, and which of them it keeps.

- A record is stored under its task queue's own keys. So a pool reaches only its own, needs no
  further right, and the records count as its namespace's memory.
- Each expires by itself, so none outlives its age even if no worker ever runs again.
- A record's *label* has all that is needed to choose among records without reading them.
- Whoever adds records then removes those that are over the pool's bounds. The most frequent kind of
  failure loses its oldest first, so a flood of one error does not wash out the rare ones.
- Records are a help and not a promise. A store that is full refuses them, and no job waits for one.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Callable, Hashable, Sequence
from contextlib import suppress
from typing import Generic, NamedTuple, Protocol, Self, TypeVar
from zlib import crc32

from durable_pools.wire.failures import FailureRecord

T = TypeVar("T")

MAX_RECORDS = 5000  # the most that a pool may choose
# Records do not drain as jobs do. So while a namespace is over its quota, each of its pools keeps
# only this much, or they could keep it held.
BYTES_OVER_QUOTA = 2**16

_LABEL = re.compile(r"([0-9]{13})-([0-9a-f]{8})-([0-9a-f]{8})-([0-9a-f]{8})-([0-9]{1,10})")
_READ_BYTES = 2**20  # in one call


class Label(NamedTuple):
    """Labels sort by time."""

    at_ms: int
    id: str
    run: str  # a checksum of the run's id
    kind: str  # a checksum of the step and the type of error
    size: int
    queue: str

    @property
    def name(self) -> str:
        """Its name within the queue. This form is stored."""
        return f"{self.at_ms:013}-{self.id}-{self.run}-{self.kind}-{self.size}"

    @classmethod
    def of(cls, record: FailureRecord, size: int, queue: str) -> Self:
        kind = checksum(f"{record.step} {record.error_type}")
        return cls(record.failed_at, record.id, checksum(record.run_id), kind, size, queue)

    @classmethod
    def parse(cls, queue: str, name: str) -> Self | None:
        found = _LABEL.fullmatch(name)
        return found and cls(int(found[1]), found[2], found[3], found[4], int(found[5]), queue)


def checksum(text: str) -> str:
    return f"{crc32(text.encode(errors='surrogatepass')):08x}"


class FailureStore(Protocol):
    """Any call may raise BrokerError, and is safe to make again."""

    async def put(self, records: Sequence[tuple[Label, bytes]], ttl_ms: int) -> None:
        """It is refused while the store is full."""

    async def labels(self, queues: Sequence[str]) -> list[Label]:
        """In any order. Some may be of records that have expired."""

    async def get(self, labels: Sequence[Label]) -> list[bytes | None]: ...

    async def remove(self, labels: Sequence[Label]) -> None: ...


class KeptFailures(Generic[T]):
    """Keeps items within a number and a total size. They are added oldest first."""

    def __init__(self, size_of: Callable[[T], int]) -> None:
        self._size_of = size_of
        self._by_kind: dict[Hashable, deque[tuple[int, T]]] = defaultdict(deque)
        self._bytes: dict[Hashable, int] = defaultdict(int)
        self._added = 0
        self.count = 0
        self.size = 0

    def add(self, kind: Hashable, item: T) -> None:
        self._by_kind[kind].append((self._added, item))
        self._added += 1
        self._count(kind, 1, self._size_of(item))

    def trim(self, max_count: int, max_bytes: int) -> list[T]:
        """Removes what is over the bounds, and returns it."""
        removed = []
        while self.count > max_count or self.size > max_bytes:
            kind = max(
                self._by_kind, key=self._by_count if self.count > max_count else self._by_size
            )
            removed.append(self._pop(kind))
        return removed

    def pop_oldest(self) -> T:
        return self._pop(min(self._by_kind, key=self._oldest))

    def _oldest(self, kind: Hashable) -> int:
        return self._by_kind[kind][0][0]

    def _by_count(self, kind: Hashable) -> tuple[int, int]:
        return len(self._by_kind[kind]), -self._oldest(kind)

    def _by_size(self, kind: Hashable) -> tuple[int, int]:
        return self._bytes[kind], -self._oldest(kind)

    def _pop(self, kind: Hashable) -> T:
        _, item = self._by_kind[kind].popleft()
        self._count(kind, -1, -self._size_of(item))
        if not self._by_kind[kind]:
            del self._by_kind[kind], self._bytes[kind]
        return item

    def _count(self, kind: Hashable, count: int, size: int) -> None:
        self.count += count
        self.size += size
        self._bytes[kind] += size


async def trim_records(
    store: FailureStore, queues: Sequence[str], max_count: int, max_bytes: int, since_ms: int = 0
) -> None:
    """Removes the records of these queues that are over the bounds, or older than `since_ms`."""
    kept = KeptFailures[Label](lambda label: label.size)
    labels = sorted(await store.labels(queues))
    for label in labels:
        if label.at_ms >= since_ms:
            kept.add(label.kind, label)
    too_old = [label for label in labels if label.at_ms < since_ms]
    if removed := too_old + kept.trim(max_count, max_bytes):
        await store.remove(removed)


async def read_records(
    store: FailureStore, queues: Sequence[str], run_id: str | None = None
) -> AsyncGenerator[FailureRecord, None]:
    """The latest first. It holds only a few at a time, since it may run beside a pod's steps."""
    labels = sorted(await store.labels(queues))
    if run_id is not None:
        labels = [label for label in labels if label.run == checksum(run_id)]
    while labels:
        some = [labels.pop()]
        size = some[0].size
        while labels and (size := size + labels[-1].size) <= _READ_BYTES:
            some.append(labels.pop())
        for data in await store.get(some):
            if (record := _parsed(data)) and run_id in (None, record.run_id):
                yield record


def _parsed(data: bytes | None) -> FailureRecord | None:
    with suppress(ValueError, RecursionError):  # a tenant can write anything under its own keys
        return FailureRecord.from_json(json.loads(data or b""))
    return None
