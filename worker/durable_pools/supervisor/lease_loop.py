"""Moves jobs between the store and whoever works on them. Every call about a lease is made here."""

import asyncio
import logging
import math
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import NoReturn, Protocol

from durable_pools.logs import ThrottledLog
from durable_pools.queues.errors import BrokerError, BrokerUnsupported
from durable_pools.queues.jobs import Action, ClaimRequest, ExchangeResult, Job, Message
from durable_pools.queues.protocols import Queue
from durable_pools.supervisor.leases import BATCH, Leases
from durable_pools.supervisor.scheduler import NO_CLAIMS, Claims
from durable_pools.wire.messages import now_ms

log = logging.getLogger(__name__)

_MAX_UNSENT_MESSAGES = 10_000
# Seconds.
_TICK = 0.1
_RETRY = 0.25
_TIMER_SLACK = 0.002  # uvloop's timers can be a millisecond early


class Consumer(Protocol):
    """Works on the jobs. It settles each through `Leases`, and then calls `LeaseLoop.wake`."""

    def what_to_claim(
        self, ready: Iterable[str], backlogged: Collection[str], now: float
    ) -> Claims:
        """`ready` queues may have a job, and `backlogged` ones are known to."""

    def claimed(self, jobs: list[Job], store_ms: int) -> None:
        """Called after each exchange, even with no jobs. It must put them in `Leases`."""

    def resumed(self, jobs: list[Job]) -> None:
        """These jobs, which it asked to resume, have their permits."""

    def lost(self, jobs: set[Job]) -> None: ...


class LeaseLoop:
    def __init__(self, queue: Queue, leases: Leases, consumer: Consumer) -> None:
        self._queue = queue
        self._leases = leases
        self._consumer = consumer
        self._throttled = ThrottledLog(log)
        self.connected = False
        self.connections = 0
        self._claiming = True
        self._calling = False
        self._messages: list[Message] = []

        self._ready = dict.fromkeys(queue.queues)  # may have a job; the longest unserved first
        self._backlogged: set[str] = set()
        self._due: dict[str, float] = {}  # when an empty queue's next delayed job can be claimed
        self._watched: Collection[str] = ()  # the empty queues on which a call is waiting
        self._woken: set[str] = set()  # queues whose wake-up we have taken and not yet used
        self._watching_too_few = False
        self._unsorted: set[str] = set()  # queues whose new jobs have no place in the rounds yet

        self._work, self._watch, self._renewal = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.wake = self._work.set  # there may be something to settle, or room to claim
        self.renew_now = self._renewal.set
        self._leases_end_at = self._sweep_at = self._recheck_at = 0.0

    @property
    def is_quiet(self) -> bool:
        """Nothing would be stranded or lost if the process ended now."""
        unsent = self._leases.permits.unsent
        is_busy = self._messages or self._calling or self._watched or self._woken or unsent
        return not (self._leases.held or (self.connected and is_busy))

    def send(self, message: Message) -> None:
        """Send a message that belongs to no settlement. An outage may lose it."""
        if len(self._messages) < _MAX_UNSENT_MESSAGES:
            self._messages.append(message)
            self.wake()

    def stop_claiming(self) -> None:
        self._claiming = False
        self.wake()

    async def run(self) -> None:
        """Until cancelled. Raises BrokerUnsupported, and outlasts any other fault of the store."""
        try:
            async with asyncio.TaskGroup() as tasks:
                for loop in (self._keep_exchanging, self._keep_renewing, self._keep_watching):
                    tasks.create_task(loop())
                while True:
                    await asyncio.sleep(_TICK)
                    self.wake()
        except ExceptionGroup as group:
            raise group.exceptions[0] from group.exceptions[0].__cause__

    async def _keep_exchanging(self) -> NoReturn:
        pause = 0.05
        while True:
            try:
                await self._connect()
                pause = 0.05
                while True:
                    self._work.clear()
                    if not await self._do_what_is_due(time.monotonic()):
                        await self._work.wait()
            except BrokerError as error:
                self._note_outage(error)
                self.connected = False
                await asyncio.sleep(pause)
                pause = min(pause * 2, 0.5)

    async def _keep_renewing(self) -> NoReturn:
        """A task of its own, so that no large task or result can hold up a renewal."""
        pause = self._queue.options.renew_every
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._renewal.wait()
            self._renewal.clear()
            try:
                await self._renew()
                pause = self._queue.options.renew_every
            except BrokerError as error:
                self._note_outage(error)
                pause = _RETRY

    async def _keep_watching(self) -> NoReturn:
        """Waits on the queues that were found empty."""
        while True:
            await self._watch.wait()
            self._watch.clear()
            self._watched = [queue for queue in self._queue.queues if queue not in self._ready]
            try:
                if self._watched and self._claiming:
                    woken = await self._queue.wait(self._watched)
                    self._woken.update(woken)
                    self._ready.update(dict.fromkeys(woken))
            except BrokerError as error:
                self._throttled.warn("outage", f"{error}; trying again")
                self._recheck_at = 0
                self.wake()
                await asyncio.sleep(_RETRY)
            self._watched = ()
            self.wake()

    def _note_outage(self, error: BrokerError) -> None:
        if isinstance(error, BrokerUnsupported):
            raise error
        self._throttled.warn("outage", f"{error}; trying again")
        self._sweep_at = math.inf  # until a renewal gets through

    async def _connect(self) -> None:
        if released := await self._queue.release_unknown(self._leases.held):
            log.info("handed back %d jobs that were claimed as the connection failed", released)
        await self._renew()
        self._throttled.resolve("outage", f"{self._queue.server} is back")
        self.connected = True
        self.connections += 1
        self._recheck_at = 0

    async def _renew(self) -> None:
        jobs, began = list(self._leases.held), time.monotonic()
        reply = await self._queue.renew(jobs)
        self._leases_end_at = began + self._queue.options.lease
        if self._sweep_at == math.inf:
            # After an outage every worker's leases may have run out. Let them renew first.
            self._sweep_at = time.monotonic() + self._queue.options.lease
        self._warn_of(reply.errors, "a renewal on")
        if lost := self._leases.renewed(jobs, reply.outcomes):
            self._consumer.lost(lost)

    async def _do_what_is_due(self, now: float) -> bool:
        """Returns whether it exchanged anything with the store, after which more may be due."""
        if now >= self._leases_end_at:
            # Our jobs may be back in their queues, where we would claim them a second time.
            await self._renew()
        self._refresh_ready(now)
        woken, self._woken = self._woken, set()
        self._calling = True
        try:
            exchanged = await self._exchange(woken, now)
            if woken:
                await self._queue.return_wakeups(woken)
            if self._unsorted and self._claiming:  # even with no free slot, to be ready for one
                self._unsorted, exchanged = {*await self._queue.reorder(self._unsorted)}, True
            if not self._watched:
                if self._claiming and len(self._ready) < len(self._queue.queues):
                    self._watch.set()
            elif self._watching_too_few or not self._claiming:
                await self._queue.interrupt_wait()
            self._watching_too_few = False
            if self._claiming and now >= self._sweep_at:
                await self._sweep(now)
        finally:
            self._calling = False
        return exchanged

    def _refresh_ready(self, now: float) -> None:
        if now >= self._recheck_at:
            self._recheck_at = now + self._queue.recheck_every
            self._ready.update(dict.fromkeys(self._queue.queues))
            self._backlogged.clear()
        if self._due:
            for queue in [queue for queue, due in self._due.items() if due <= now]:
                del self._due[queue]
                self._ready[queue] = None

    async def _exchange(self, woken: set[str], now: float) -> bool:
        """Settle and claim. Removes from `woken` each queue whose wake-up has been put to use."""
        batch, claims = self._leases.next_batch(now), NO_CLAIMS
        if self._claiming:
            claims = self._consumer.what_to_claim(self._ready, self._backlogged, now)
        permits = self._leases.permits
        updates = permits.take_unsent()
        if not (batch or claims.requests or self._messages or updates):
            return False
        messages, self._messages = self._messages, []
        try:
            limit = int(min(claims.limit, BATCH))
            reply = await self._queue.exchange(batch, claims.requests, limit, messages, updates)
        except BrokerError:
            self._leases.unanswered(batch)
            if updates:
                permits.unanswered(updates)
            raise
        self._leases.answered(batch, reply.outcomes, now)
        if reply.limited:
            self._note_limited(reply.limited, woken)
        if reply.resumed:
            self._consumer.resumed(reply.resumed)
        self._consumer.claimed(reply.jobs, reply.now_ms)
        self._note_queues(reply, claims.requests, woken)
        self._unsorted.update(reply.unsorted)
        complete = Action.COMPLETE
        for settlement in batch:
            if settlement.action is not complete:
                self._ready[settlement.job.queue] = None
        self._warn_of(reply.errors, "an operation on")
        return True

    def _note_limited(self, limited: dict[str, float], woken: set[str]) -> None:
        """These queues stay ready, and so are not watched: a new job would change nothing."""
        woken -= limited.keys()
        if (permits := self._leases.permits).unsent and permits.unsent.returned:
            return  # a step has ended since the store was asked, so it is worth asking again
        for queue, seconds in limited.items():
            permits.ask_at[queue] = time.monotonic() + seconds
            asyncio.get_running_loop().call_later(seconds + _TIMER_SLACK, self.wake)

    def _note_queues(
        self, reply: ExchangeResult, requests: Sequence[ClaimRequest], woken: set[str]
    ) -> None:
        self._backlogged.update([x.queue for x in requests if not (x.count or x.resume)])
        for queue in {job.queue: None for job in reply.jobs}:
            self._ready[queue] = self._ready.pop(queue, None)  # to the back of the line
            woken.discard(queue)
        for queue, due_in in reply.empty.items():
            if queue not in self._woken:  # a job can have come since the store answered
                self._ready.pop(queue, None)
            self._backlogged.discard(queue)
            woken.discard(queue)
            if due_in < math.inf:
                self._due[queue] = time.monotonic() + due_in
        if reply.empty and self._watched and not reply.empty.keys() <= {*self._watched}:
            self._watching_too_few = True

    async def _sweep(self, now: float) -> None:
        self._sweep_at = now + self._queue.options.sweep_every
        reply = await self._queue.sweep()
        if reply.doomed:
            self._consumer.claimed(reply.doomed, now_ms())
        self._warn_of(reply.errors, "a sweep of")
        if reply.requeued:
            log.warning("requeued %d jobs whose worker stopped renewing them", reply.requeued)
            self._recheck_at = 0

    def _warn_of(self, errors: list[str], what: str) -> None:
        for error in errors:
            self._throttled.warn(
                error.partition(" ")[0], f"{self._queue.server} refused {what} {error}"
            )
