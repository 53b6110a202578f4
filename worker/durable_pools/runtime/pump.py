"""Moves jobs between Redis and the worker. All lease calls are made here, one at a time."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable
from typing import NoReturn

from durable_pools.queues.errors import BrokerError, BrokerUnsupported
from durable_pools.queues.jobs import (
    ClaimRequest,
    ExchangeResult,
    Job,
    Message,
    Outcome,
    Settlement,
)
from durable_pools.queues.protocols import Queue
from durable_pools.runtime.logs import Sparingly

log = logging.getLogger(__name__)

# Redis works on one half of a large batch while the runner works on the other, and no call keeps
# Redis from its other clients for long.
_BATCH = 32
_BATCH_BYTES = 4 * 2**20
_MAX_UNSENT = 10_000

Wants = Callable[
    [Iterable[str], Collection[str], Collection[str]], tuple[list[ClaimRequest], float]
]


class Pump:
    def __init__(
        self, consumer: Queue, wants: Wants, on_claim: Callable[[list[Job]], None]
    ) -> None:
        self._consumer = consumer
        self._terms = consumer.options
        self._wants = wants
        self._on_claim = on_claim
        self._sparingly = Sparingly(log)
        self.connected = False
        self.connections = 0
        self.lost = 0
        self._claiming = True
        self._calling = False

        self._held: dict[Job, None] = {}
        self._orders: deque[Settlement] = deque()
        self._refused: list[Settlement] = []
        self._messages: list[Message] = []

        self._ready = dict.fromkeys(consumer.queues)  # may have a job; the longest unserved first
        self._backlogged: set[str] = set()
        self._due: dict[str, float] = {}
        self._watched: Collection[str] = ()
        self._woken: set[str] = set()
        self._rewatch = False

        self._work = asyncio.Event()
        self._watch = asyncio.Event()
        self._renew_at = self._sweep_at = self._recheck_at = self._retry_at = 0.0

    @property
    def held(self) -> int:
        return len(self._held)

    @property
    def is_quiet(self) -> bool:
        """Nothing would be stranded or lost if the process ended now."""
        if not self.connected:
            return not self._held
        return not (
            self._held
            or self._orders
            or self._messages
            or self._calling
            or self._watched
            or self._woken
        )

    def submit(self, order: Settlement) -> None:
        self._orders.append(order)
        self._work.set()

    def send(self, message: Message) -> None:
        if len(self._messages) < _MAX_UNSENT:
            self._messages.append(message)
            self._work.set()

    def poke(self) -> None:
        """Look again at what can be claimed, and at the clock."""
        self._work.set()

    def renew_now(self) -> None:
        self._renew_at = 0
        self._work.set()

    def stop_claiming(self) -> None:
        self._claiming = False
        self._work.set()

    async def run(self) -> NoReturn:
        """Its owner calls `poke` several times a second."""
        pause, interrupted = 0.05, False
        while True:
            try:
                await self._connect()
                if interrupted:
                    # Every worker's leases may have run out together. Let them renew first.
                    self._sweep_at = time.monotonic() + self._terms.lease
                pause = 0.05
                while True:
                    self._work.clear()
                    if not await self._turn():
                        await self._work.wait()
            except BrokerUnsupported:
                raise
            except BrokerError as error:
                self._sparingly.warn("outage", f"{error}; trying again")
                self.connected = False
                interrupted = True
                await asyncio.sleep(pause)
                pause = min(pause * 2, 0.5)

    async def watch(self) -> NoReturn:
        """Waits on the queues that were found empty."""
        while True:
            await self._watch.wait()
            self._watch.clear()
            self._watched = [queue for queue in self._consumer.queues if queue not in self._ready]
            try:
                if self._watched and self._claiming:
                    woken = await self._consumer.wait(self._watched)
                    self._woken.update(woken)
                    self._ready.update(dict.fromkeys(woken))
            except BrokerError as error:
                self._sparingly.warn("outage", f"{error}; trying again")
                self._recheck_at = 0
                self._work.set()
                await asyncio.sleep(0.25)
            self._watched = ()
            self._work.set()

    async def _connect(self) -> None:
        if released := await self._consumer.release_unknown(self._held):
            log.info("handed back %d jobs that were claimed as the connection failed", released)
        self._sparingly.resolve("outage", "Redis is back")
        self.connected = True
        self.connections += 1
        self._renew_at = self._recheck_at = 0

    async def _turn(self) -> bool:
        """Do whatever is due. Returns whether it called Redis, after which more may be."""
        now = time.monotonic()
        self._refresh_ready(now)
        messages, self._messages = self._messages, []
        if now >= self._renew_at:
            self._renew_at = now + self._terms.renew_every
            await self._renew()
        batch = self._next_batch(now)
        wants: list[ClaimRequest] = []
        budget = 0.0
        if self._claiming and self._ready:
            unsettled = [o.job.queue for o in (*self._orders, *self._refused)]
            wants, budget = self._wants(self._ready, self._backlogged, unsettled)

        woken, self._woken = self._woken, set()
        called = bool(batch or messages or wants)
        self._calling = True
        try:
            if called:
                await self._exchange(messages, batch, wants, int(min(budget, _BATCH)), woken)
            if woken:
                await self._consumer.return_wakeups(woken)
            await self._aim_watch()
            if self._claiming and now >= self._sweep_at:
                await self._sweep(now)
        finally:
            self._calling = False
        return called

    def _refresh_ready(self, now: float) -> None:
        if now >= self._recheck_at:
            self._recheck_at = now + self._consumer.recheck_every
            self._ready.update(dict.fromkeys(self._consumer.queues))
            self._backlogged.clear()
        if self._due:
            for queue in [queue for queue, due in self._due.items() if due <= now]:
                del self._due[queue]
                self._ready[queue] = None

    def _next_batch(self, now: float) -> list[Settlement]:
        if self._refused and now >= self._retry_at:
            self._orders.extend(self._refused)
            self._refused = []
        batch: list[Settlement] = []
        size = 0
        while self._orders and len(batch) < _BATCH and size < _BATCH_BYTES:
            batch.append(order := self._orders.popleft())
            size += len(order.message.payload) if order.message else 0
        return batch

    async def _exchange(
        self,
        messages: list[Message],
        batch: list[Settlement],
        wants: list[ClaimRequest],
        budget: int,
        woken: set[str],
    ) -> None:
        """Removes from `woken` each queue whose wake-up has been put to use."""
        try:
            reply = await self._consumer.exchange(batch, wants, budget, messages)
        except BrokerError:
            # Sending an order again is safe, because it acts only while the lease is ours.
            self._orders.extendleft(reversed(batch))
            raise
        for error in reply.errors:
            self._sparingly.warn(error.partition(" ")[0], f"Redis refused an operation on {error}")
        for order, outcome in zip(batch, reply.outcomes, strict=True):
            if outcome is Outcome.REFUSED:
                self._refused.append(order)
                self._retry_at = time.monotonic() + 1
            else:
                self._forget(order.job, outcome)
        self._note_queues(reply, wants, woken)
        self._hold(reply.jobs)

    def _hold(self, jobs: list[Job]) -> None:
        if jobs:
            self._held.update(dict.fromkeys(jobs))
            self._on_claim(jobs)

    async def _renew(self) -> None:
        jobs = list(self._held)
        reply = await self._consumer.renew(jobs)
        for error in reply.errors:
            self._sparingly.warn(error.partition(" ")[0], f"Redis refused a renewal on {error}")
        for job, outcome in zip(jobs, reply.outcomes, strict=True):
            if outcome in (Outcome.GONE, Outcome.TAKEN):
                self._forget(job, outcome)

    def _forget(self, job: Job, outcome: Outcome) -> None:
        if job in self._held:
            del self._held[job]
            if outcome is not Outcome.DONE:
                self.lost += 1
                fate = "another worker has it" if outcome is Outcome.TAKEN else "it is finished"
                log.warning("lost the lease on job %s: %s", job.label, fate)

    def _note_queues(
        self, reply: ExchangeResult, wants: list[ClaimRequest], woken: set[str]
    ) -> None:
        self._backlogged.update(want.queue for want in wants if not want.count)
        for job in reply.jobs:
            self._ready[job.queue] = self._ready.pop(job.queue, None)
            woken.discard(job.queue)
        for queue, due in reply.empty.items():
            if queue not in self._woken:  # a job can have come since Redis answered
                self._ready.pop(queue, None)
            self._backlogged.discard(queue)
            woken.discard(queue)
            if due < math.inf:
                self._due[queue] = time.monotonic() + due
        if reply.empty and self._watched and not reply.empty.keys() <= {*self._watched}:
            self._rewatch = True

    async def _aim_watch(self) -> None:
        if not self._watched:
            if self._claiming and len(self._ready) < len(self._consumer.queues):
                self._watch.set()
        elif self._rewatch or not self._claiming:
            await self._consumer.interrupt_wait()
        self._rewatch = False

    async def _sweep(self, now: float) -> None:
        self._sweep_at = now + self._terms.sweep_every
        swept = await self._consumer.sweep()
        requeued, doomed, errors = swept.requeued, swept.doomed, swept.errors
        self._hold(doomed)
        for error in errors:
            self._sparingly.warn(error.partition(" ")[0], f"Redis refused a sweep of {error}")
        if requeued:
            log.warning("requeued %d jobs whose worker stopped renewing them", requeued)
            self._recheck_at = 0
