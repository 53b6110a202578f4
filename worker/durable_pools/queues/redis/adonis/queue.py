"""Implements Queue on the adapter's Redis keys. Nothing announces a new job there, so it polls."""

import math
from collections.abc import Collection, Iterable, Sequence

from durable_pools.queues import adonis
from durable_pools.queues.jobs import (
    ExchangeResult,
    Job,
    LimitUpdates,
    Message,
    QueueRequest,
    Settlement,
    SweepResult,
)
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.polling import Poller
from durable_pools.queues.redis import scripts
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.queue import RedisQueue


class AdonisQueue(RedisQueue):
    lua = scripts.ADONIS_LUA
    recheck_every = math.inf  # polling finds every job

    def __init__(self, endpoint: Endpoint, queues: Sequence[str], options: LeaseOptions) -> None:
        super().__init__(endpoint, queues, options)
        self._poller = Poller(options)

    @property
    def stalled_too_often(self) -> str:
        return adonis.stalled_too_often(self.max_stalls)

    def was_claimed_before(self, job: Job) -> bool:
        return job.receipt != b"0 0"  # the receipt has the counts of attempts and of stalls

    async def exchange(
        self,
        settlements: Sequence[Settlement],
        requests: Sequence[QueueRequest],
        max_jobs: int,
        messages: Sequence[Message] = (),
        updates: LimitUpdates | None = None,
    ) -> ExchangeResult:
        reply = await super().exchange(settlements, requests, max_jobs, messages, updates)
        if reply.jobs:
            self._poller.found_jobs()
        return reply

    async def wait(self, queues: Sequence[str]) -> Collection[str]:
        if await self._poller.is_time() and await self._any_exists(queues, "pending", "delayed"):
            return queues
        return ()

    async def interrupt_wait(self) -> None:
        self._poller.interrupt()

    async def return_wakeups(self, queues: Iterable[str]) -> None:
        """Polling takes nothing from other workers."""

    async def sweep(self) -> SweepResult:
        if await self._any_exists(self.queues, "active"):
            return await super().sweep()
        return SweepResult()

    async def _any_exists(self, queues: Sequence[str], *endings: str) -> bool:
        """An idle queue has no keys, so one command checks all of the queues."""
        keys = (queue + ending for queue in queues for ending in endings)
        return bool(await self._connection.call("EXISTS", *keys))
