"""Implements Queue on a store in memory."""

import asyncio
import math
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from durable_pools.queues.checkpoints import CheckpointRequests
from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.jobs import (
    ExchangeResult,
    Job,
    LimitUpdates,
    Message,
    QueueRequest,
    RenewResult,
    Settlement,
    SweepResult,
)
from durable_pools.queues.lease_tokens import holder_prefix
from durable_pools.queues.memory.leasing import Leasing
from durable_pools.queues.memory.store import Link, MemoryStore
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.polling import Poller
from durable_pools.queues.readings import Holder

_WAIT_SECONDS = 4


class MemoryQueue:
    server = "the store in memory"
    stalled_too_often = Leasing.stalled_too_often

    def __init__(
        self, store: MemoryStore, link: Link, queues: Sequence[str], options: LeaseOptions
    ) -> None:
        self.queues = queues
        self.options = options
        self.recheck_every = _WAIT_SECONDS if store.announces_jobs else math.inf
        self._store = store
        self._link = link
        self._leasing = Leasing(store, queues, options)
        self.max_stalls = self._leasing.max_stalls
        self._poller = Poller(options)
        self._wakeup: asyncio.Future[Collection[str]] | None = None
        self._is_interrupted = False

    def was_claimed_before(self, job: Job) -> bool:
        return job.receipt != b"1"  # the receipt is the count of claims

    async def check_access(self) -> None:
        await self._link(lambda: None)

    async def send(self, messages: Iterable[Message]) -> None:
        if errors := await self._link(lambda: self._leasing.send(messages)):
            raise BrokerRefused(errors[0])

    async def exchange(
        self,
        settlements: Sequence[Settlement],
        requests: Sequence[QueueRequest],
        max_jobs: int,
        messages: Sequence[Message] = (),
        updates: LimitUpdates | None = None,
    ) -> ExchangeResult:
        def call() -> ExchangeResult:
            reply = self._leasing.exchange(settlements, requests, max_jobs, messages, updates)
            # The worker's own jobs must not show their permits unless the reply arrives.
            for job in reply.resumed:
                granted.append(job.permits)
                job.permits = ()
            return reply

        granted: list[tuple[str, ...]] = []
        reply = await self._link(call)
        for job, permits in zip(reply.resumed, granted, strict=True):
            job.permits = permits
        if reply.jobs and not self._store.announces_jobs:
            self._poller.found_jobs()
        return reply

    async def reorder(self, queues: Collection[str]) -> Collection[str]:
        await self._link(lambda: list(map(self._leasing.sort, queues)))
        return ()

    async def renew(
        self, jobs: Sequence[Job], checkpoints: CheckpointRequests | None = None
    ) -> RenewResult:
        if not (jobs or checkpoints):
            return RenewResult([])
        as_sent = [replace(job) for job in jobs]
        return await self._link(lambda: self._leasing.renew(as_sent, checkpoints))

    async def sweep(self) -> SweepResult:
        now_ms = self._store.now_ms
        latest_ms = now_ms() + self.options.max_sweep_delay_ms
        return await self._link(
            lambda: self._leasing.sweep() if now_ms() <= latest_ms else SweepResult()
        )

    async def release_unknown(self, held: Iterable[Job]) -> int:
        prefix = self._leasing.tokens.prefix
        spared = {job.lease for job in held}
        return await self._link(lambda: self._leasing.take_back(prefix, spared, has_died=False))

    async def requeue_jobs_of(self, holder: Holder, remark: bytes = b"") -> int:
        prefix = holder_prefix(holder)
        return await self._link(
            lambda: self._leasing.take_back(prefix, (), has_died=True, remark=remark)
        )

    async def wait(self, queues: Sequence[str]) -> Collection[str]:
        if not self._store.announces_jobs:
            if not await self._poller.is_time():
                return ()
            backlogs = self._store.queues
            return await self._link(
                lambda: [x for x in queues if backlogs[x] or backlogs[x].delayed]
            )
        wakeup = await self._link(lambda: self._begin_wait(queues))
        timer = asyncio.get_running_loop().call_later(_WAIT_SECONDS, self._end_wait)
        try:
            woken = await wakeup
        finally:
            timer.cancel()
        return await self._link(lambda: woken)

    async def interrupt_wait(self) -> None:
        if self._store.announces_jobs:
            await self._link(self._interrupt)
        else:
            self._poller.interrupt()

    async def return_wakeups(self, queues: Iterable[str]) -> None:
        if self._store.announces_jobs:
            await self._link(lambda: list(map(self._store.wake_a_worker, sorted(queues))))

    async def close(self) -> None:
        self._end_wait()

    def _begin_wait(self, queues: Sequence[str]) -> asyncio.Future[Collection[str]]:
        self._end_wait()  # of a call whose reply was lost
        self._wakeup = self._store.wakeup(queues)
        if self._is_interrupted:
            self._is_interrupted = False
            self._end_wait()
        return self._wakeup

    def _interrupt(self) -> None:
        """Ends the wait that is under way, or else the next."""
        self._is_interrupted = self._wakeup is None or self._wakeup.done()
        self._end_wait()

    def _end_wait(self) -> None:
        if self._wakeup is not None and not self._wakeup.done():
            self._wakeup.set_result(())
