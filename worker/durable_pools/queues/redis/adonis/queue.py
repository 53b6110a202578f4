"""Consumes the adapter's queues. Nothing announces a new job, so it polls."""

import asyncio
import math
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.jobs import (
    ClaimRequest,
    ExchangeResult,
    Job,
    LimitUpdates,
    Message,
    Settlement,
    SweepResult,
)
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.queue import RedisQueue


class AdonisQueue(RedisQueue):
    operations = tuple(f"adonis/{name}" for name in ("adapter", "add", "claim", "settle", "stalls"))
    fairness = "adonis/fairness"
    default_max_stalls = 3
    recheck_every = math.inf  # there is no wake-up to lose

    def __init__(self, endpoint: Endpoint, queues: Sequence[str], options: LeaseOptions) -> None:
        super().__init__(endpoint, queues, options)
        self._interrupted = asyncio.Event()
        self._pause = options.poll_interval
        self._polled_at = time.monotonic()

    @property
    def stalled_too_often(self) -> str:
        return f"stalled more than {self.max_stalls} times"

    def was_claimed_before(self, job: Job) -> bool:
        return job.receipt != b"0 0"  # its counts of attempts and stalls

    async def exchange(
        self,
        settlements: Sequence[Settlement],
        claims: Sequence[ClaimRequest],
        limit: int,
        messages: Sequence[Message] = (),
        updates: LimitUpdates | None = None,
    ) -> ExchangeResult:
        reply = await super().exchange(settlements, claims, limit, messages, updates)
        if reply.jobs and self._pause > self.options.poll_interval:
            self._pause = self.options.poll_interval
            self._interrupted.set()
        return reply

    async def wait(self, queues: Sequence[str]) -> Collection[str]:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._polled_at + self._pause - time.monotonic()):
                await self._interrupted.wait()
            self._interrupted.clear()
            return ()
        self._polled_at = time.monotonic()
        self._pause = min(
            2 * self._pause, self.options.poll_interval * self.options.idle_backoff_max
        )
        return queues if await self._any_exists(queues, "pending", "delayed") else ()

    async def interrupt_wait(self) -> None:
        self._interrupted.set()

    async def return_wakeups(self, queues: Iterable[str]) -> None:
        """Polling takes nothing from other workers."""

    async def sweep(self) -> SweepResult:
        if await self._any_exists(self.queues, "active"):
            return await super().sweep()
        return SweepResult()

    async def _any_exists(self, queues: Sequence[str], *parts: str) -> bool:
        """An idle queue has no keys, so one command does for them all."""
        (reply,) = await self._connection.attempt(
            [("EXISTS", *(q + p for q in queues for p in parts))]
        )
        return isinstance(reply, BrokerRefused) or bool(reply)  # a hand-made user may lack EXISTS
