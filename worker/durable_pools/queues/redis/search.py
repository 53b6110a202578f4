"""Implements Finder on Redis, in calls so short that other clients do not notice them."""

import time
from collections.abc import Sequence
from typing import ClassVar

from durable_pools.queues.redis import scripts
from durable_pools.queues.redis.connection import RedisConnection
from durable_pools.queues.redis.script import Script
from durable_pools.queues.search import MAX_FOUND, Found, FoundJob, JobState


class RedisFinder:
    _script: ClassVar[Script]
    _waiting_parts: ClassVar[tuple[str, ...]]

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    async def find(self, queue: str, texts: Sequence[bytes], deadline: float) -> Found:
        # The parts are searched in the order in which a job passes through them, and the last
        # sight of a job counts. The active ones are also searched first, in case time runs out.
        active = "active", JobState.ACTIVE
        waiting = ((part, JobState.WAITING) for part in self._waiting_parts)
        jobs: dict[bytes, FoundJob] = {}
        is_whole = True
        for part, state in (active, ("delayed", JobState.DELAYED), *waiting, active):
            cursor, count = b"", 0
            while count < MAX_FOUND and time.monotonic() < deadline:
                cursor, found = await self._connection.run(
                    self._script, queue, part, cursor, *texts
                )
                count += len(found)
                for job_id, start, queued_ms, place, due_ms, lease in found:
                    token = lease.decode(errors="replace")
                    jobs[job_id] = FoundJob(state, start, queued_ms, place, due_ms, token)
                if not cursor:
                    break
            else:
                is_whole = False
        return Found(list(jobs.values()), is_whole, bool(jobs) and await self._is_paused(queue))

    async def _is_paused(self, queue: str) -> bool:
        return False


class BullFinder(RedisFinder):
    _script = scripts.search_script(scripts.BULLMQ_LUA)
    _waiting_parts = "paused", "wait", "prioritized"

    async def _is_paused(self, queue: str) -> bool:
        return bool(await self._connection.call("HEXISTS", f"{queue}meta", "paused"))


class AdonisFinder(RedisFinder):
    _script = scripts.search_script(scripts.ADONIS_LUA)
    _waiting_parts = ("pending",)
