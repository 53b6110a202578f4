"""Implements Backlog on a store in memory."""

from collections.abc import Sequence

from durable_pools.queues import backlog
from durable_pools.queues.layout import Layout
from durable_pools.queues.memory.failures import MemoryFailures
from durable_pools.queues.memory.store import Link, MemoryStore
from durable_pools.wire.control import MAX_CLOCK_SKEW_MS, Ending, RunChanges
from durable_pools.wire.messages import Kind


class MemoryBacklog:
    def __init__(self, store: MemoryStore, link: Link) -> None:
        self._store = store
        self._link = link
        self.failures = MemoryFailures(store, link)

    async def record(self, queues: Sequence[str], changes: RunChanges) -> None:
        def write() -> None:
            for queue in (self._store.queues[each] for each in queues):
                for run_id, ending in changes.items():
                    if ending is None:
                        queue.ended.pop(run_id, None)
                    elif queue.jobs:
                        queue.ended[run_id] = max(ending, queue.ended.get(run_id, ending))

        await self._link(write)

    async def ended_runs(self, queue: str) -> dict[str, Ending]:
        return await self._link(lambda: dict(self._store.queues[queue].ended))

    async def tidy(self, queues: Sequence[str]) -> dict[str, int]:
        def trim(name: str) -> int:
            queue = self._store.queues[name]
            times = (job.enqueued_ms for job in queue.jobs.values())
            horizon = min(times, default=self._store.now_ms()) - MAX_CLOCK_SKEW_MS
            queue.ended = {run: each for run, each in queue.ended.items() if each.at_ms >= horizon}
            return horizon

        return await self._link(lambda: {name: trim(name) for name in queues})

    async def take_turn(self, queues: Sequence[str], most: int) -> dict[str, list[bytes]]:
        def take() -> dict[str, list[bytes]]:
            turns = {}
            before_ms = self._store.now_ms() - backlog.MIN_WAIT_FOR_BEAT_MS
            for name in queues:
                if self._store.get(lock := f"{name}beating") is None:
                    self._store.put(lock, b"1", backlog.BEAT_LOCK_MS / 1000)
                    first = self._store.queues[name].waiting()[:most]
                    turns[name] = [job.id for job in first if job.enqueued_ms <= before_ms]
            return turns

        return await self._link(take)

    async def starts(self, queue: str, jobs: Sequence[bytes]) -> list[bytes]:
        def read() -> list[bytes]:
            found = map(self._store.queues[queue].jobs.get, jobs)
            return [job.data[: backlog.TASK_START_BYTES] if job else b"" for job in found]

        return await self._link(read)

    async def first(self, queue: str) -> bytes:
        waiting = await self._link(self._store.queues[queue].waiting)
        return waiting[0].data[: backlog.TASK_START_BYTES] if waiting else b""

    async def beat(self, layout: Layout, beats: Sequence[bytes]) -> None:
        await self._link(lambda: self._store.publish(layout.queue(Kind.BEAT), *beats))
