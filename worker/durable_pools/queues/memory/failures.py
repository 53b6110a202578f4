"""Implements FailureStore on a store in memory."""

from collections.abc import Sequence

from durable_pools.queues.failures import Label
from durable_pools.queues.memory.store import Link, MemoryStore


class MemoryFailures:
    def __init__(self, store: MemoryStore, link: Link) -> None:
        self._store = store
        self._link = link

    async def put(self, records: Sequence[tuple[Label, bytes]], ttl_ms: int) -> None:
        def write() -> None:
            for label, data in records:
                self._store.put(_key(label), data, ttl_ms / 1000)

        await self._link(write)

    async def labels(self, queues: Sequence[str]) -> list[Label]:
        parts = (key.partition(_INFIX) for key in await self._link(self._store.live_keys))
        labels = (Label.parse(queue, name) for queue, _, name in parts if queue in queues)
        return list(filter(None, labels))

    async def get(self, labels: Sequence[Label]) -> list[bytes | None]:
        return await self._link(lambda: [self._store.get(_key(label)) for label in labels])

    async def remove(self, labels: Sequence[Label]) -> None:
        await self._link(lambda: list(map(self._store.remove, map(_key, labels))))


_INFIX = "pool:failure:"


def _key(label: Label) -> str:
    return f"{label.queue}{_INFIX}{label.name}"
