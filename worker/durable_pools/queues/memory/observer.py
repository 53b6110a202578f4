"""Implements Observer on a store in memory."""

from collections import Counter
from collections.abc import Sequence

from durable_pools.queues.lease_tokens import parse_holder
from durable_pools.queues.memory.leasing import REFUSED
from durable_pools.queues.memory.store import Link, MemoryStore
from durable_pools.queues.readings import LimitQuery, LimitReading, Query, QueueReading


class MemoryObserver:
    def __init__(self, store: MemoryStore, link: Link) -> None:
        self._store = store
        self._link = link

    async def read(self, queries: Sequence[Query]) -> list[QueueReading]:
        return await self._link(lambda: list(map(self._reading, queries)))

    async def have_jobs(self, groups: Sequence[tuple[str, ...]]) -> list[bool]:
        def has_jobs(queue: str) -> bool:
            backlog = self._store.queues[queue]
            return bool(backlog or backlog.delayed) and queue not in self._store.refusing

        return await self._link(lambda: [any(map(has_jobs, each)) for each in groups])

    async def read_limits(self, queries: Sequence[LimitQuery]) -> list[LimitReading]:
        store = self._store
        return await self._link(
            lambda: [store.limits[x.scope].reading(x.limit, store.now_ms()) for x in queries]
        )

    async def values(self, keys: Sequence[str], max_bytes: int) -> list[bytes | int | None]:
        found = await self._link(lambda: list(map(self._store.get, keys)))
        return [len(each) if each and len(each) > max_bytes else each for each in found]

    def _reading(self, query: Query) -> QueueReading:
        if query.queue in self._store.refusing:
            return QueueReading(error=REFUSED)
        backlog = self._store.queues[query.queue]
        if not backlog.jobs:
            return QueueReading(added=backlog.added)
        now_ms = self._store.now_ms()
        later = [due_ms for due_ms, *_ in backlog.delayed if due_ms > now_ms]
        leases = [each.lease for each in backlog.active.values() if each.lease_ends_ms >= now_ms]
        holders = Counter(lease.rsplit(b":", 2)[0] for lease in leases)
        return QueueReading(
            added=backlog.added,
            waiting=len(backlog) + len(backlog.delayed) - len(later),
            active=len(backlog.active),
            delayed=len(later),
            upcoming=sum(due_ms <= now_ms + query.ahead_ms for due_ms in later),
            oldest_ms=min((job.enqueued_ms for job in backlog.waiting()), default=0),
            orphaned=len(backlog.active) - len(leases),
            holders={parse_holder(f"{each.decode()}:"): n for each, n in holders.items()},
        )
