"""Moves jobs between the store and whoever works on them. Every call about a lease is made here."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import NoReturn, Protocol

from durable_pools.logs import ThrottledLog
from durable_pools.queues.checkpoints import CheckpointRequests
from durable_pools.queues.errors import BrokerError, BrokerUnsupported
from durable_pools.queues.jobs import (
    Action,
    ExchangeResult,
    Job,
    LeaseOutcome,
    LimitUpdates,
    Message,
    PeekRequest,
    QueueRequest,
    ResumeRequest,
)
from durable_pools.queues.protocols import Queue
from durable_pools.supervisor.contact import Contact
from durable_pools.supervisor.leases import MAX_JOBS_IN_A_CALL, Leases
from durable_pools.supervisor.scheduler import NO_CLAIMS, Claims
from durable_pools.wire.messages import now_ms

log = logging.getLogger(__name__)

_MAX_UNSENT_MESSAGES = 10_000
_TICK_SECONDS = 0.1
_RETRY_SECONDS = 0.25
_RESEND_UPDATES_SECONDS = 1  # after the store has refused them
_TIMER_SLACK_SECONDS = 0.002  # uvloop's timers can be a millisecond early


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
    def __init__(
        self,
        queue: Queue,
        leases: Leases,
        consumer: Consumer,
        on_renewed: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_renewed` is called when a renewal has stored a note or handled a checkpoint."""
        self._queue = queue
        self._leases = leases
        self._consumer = consumer
        self._on_renewed = on_renewed
        self._contact = Contact(now_ms() - 1000 * time.monotonic(), queue.options.timeout + 1)
        self.store_ms = self._contact.store_ms
        self._throttled = ThrottledLog(log)
        self.connected = False
        self.connections = 0
        self.has_connected = asyncio.Event()  # stays set through any later outage
        self._claiming = True
        self._calling = False
        self._messages: list[Message] = []

        self._ready = dict.fromkeys(queue.queues)  # may have a job; the longest unserved first
        self._backlogged: set[str] = set()
        self._due: dict[str, float] = {}  # when an empty queue's next delayed job can be claimed
        self._watched: Collection[str] = ()  # the empty queues on which a call is waiting
        # A store wakes only one worker for a new job. These queues have woken this one, which must
        # claim from them or else pass the wake-up on.
        self._woken: set[str] = set()
        self._watching_too_few = False  # another queue has become empty since that call began
        self._unsorted: set[str] = set()  # queues whose new jobs are not yet in their fair order

        self._work, self._watch, self._renewal = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.wake = self._work.set  # there may be something to settle, or room to claim
        self.renew_early = self._renewal.set  # for new notes, and for checkpoints
        self._leases_end_at = self._sweep_at = self._recheck_at = self._resend_updates_at = 0.0

    @property
    def is_quiet(self) -> bool:
        """Whether nothing would be stranded or lost if the process ended now."""
        unsent = self._leases.permits.unsent
        is_busy = self._messages or self._calling or self._watched or self._woken or unsent
        is_busy = is_busy or self._leases.checkpoints.removals
        return not (self._leases.held or (self.connected and is_busy))

    @property
    def ready(self) -> Collection[str]:
        """The queues from which a claim might bring a job now."""
        return self._ready if self.connected and self._claiming else ()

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
                    await asyncio.sleep(_TICK_SECONDS)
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
        renew_at = time.monotonic() + self._queue.options.renew_every
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(renew_at - time.monotonic()):
                    await self._renewal.wait()
            self._renewal.clear()
            try:
                if time.monotonic() + _TIMER_SLACK_SECONDS >= renew_at:
                    await self._renew()
                    renew_at = time.monotonic() + self._queue.options.renew_every
                # Only this task carries checkpoints, so that one write cannot overtake another.
                jobs = self._leases.to_renew_early()
                checkpoints = self._leases.checkpoints.requests(jobs, time.monotonic())
                if jobs or checkpoints:
                    await self._renew_some(jobs, checkpoints)
            except BrokerError as error:
                self._note_outage(error)
                await asyncio.sleep(_RETRY_SECONDS)
                renew_at = 0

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
                await asyncio.sleep(_RETRY_SECONDS)
            self._watched = ()
            self.wake()

    def _note_outage(self, error: BrokerError) -> None:
        if isinstance(error, BrokerUnsupported):
            raise error
        self._throttled.warn("outage", f"{error}; trying again")
        self._sweep_at = math.inf  # until a renewal gets through
        self._contact.start_again(time.monotonic())

    async def _connect(self) -> None:
        await self._queue.check_access()
        if released := await self._queue.release_unknown(self._leases.held):
            log.info("handed back %d jobs that were claimed as the connection failed", released)
        await self._renew()
        if not self.connections:
            await self._read_clock()
        self._throttled.resolve("outage", f"{self._queue.server} is back")
        self._contact.connected(time.monotonic())
        self.connected = True
        self.connections += 1
        self.has_connected.set()
        self._recheck_at = 0

    async def _read_clock(self) -> None:
        """Each claim reads it too, but a cancellation may have to be timed before the first."""
        sent_at = time.monotonic()
        reply = await self._queue.exchange([], [PeekRequest(self._queue.queues[0])], 0)
        self._contact.read_clock(reply.now_ms, sent_at, time.monotonic())

    async def _renew(self) -> None:
        began = time.monotonic()
        await self._renew_some(list(self._leases.held))
        if 0 < self._leases_end_at <= time.monotonic():  # the store stood still, or we did
            self._contact.start_again(time.monotonic())
        self._leases_end_at = began + self._queue.options.lease
        if self._sweep_at == math.inf:
            # After an outage every worker's leases may have run out. Let them renew first.
            self._sweep_at = time.monotonic() + self._queue.options.lease

    async def _renew_some(
        self, jobs: list[Job], checkpoints: CheckpointRequests | None = None
    ) -> None:
        leases = self._leases
        notes = {job: job.note for job in leases.with_new_notes()}
        permits = {job: job.permits for job in jobs if job.permits}
        reply = await self._queue.renew(jobs, checkpoints)
        self._warn_of(reply.errors, "a renewal on")
        if checkpoints:
            leases.checkpoints_answered(jobs, checkpoints, reply)
        if lost := leases.renewed(jobs, reply.outcomes):
            self._consumer.lost(lost)
        done = [job for job, x in zip(jobs, reply.outcomes, strict=True) if x is LeaseOutcome.DONE]
        for job in filter(permits.__contains__, done):
            leases.permits.renewed(job, permits[job])
        stored = [job for job in done if notes.get(job) == job.note]
        for job in stored:
            if job not in leases.checkpoints.unread:
                leases.unstored.pop(job, None)
        if stored or checkpoints:
            self._on_renewed()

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
            if self._unsorted and self._claiming:  # even with no free slot, so that none waits
                self._unsorted, exchanged = {*await self._queue.reorder(self._unsorted)}, True
            if not self._watched:
                if self._claiming and len(self._ready) < len(self._queue.queues):
                    self._watch.set()
            elif self._watching_too_few or not self._claiming:
                await self._queue.interrupt_wait()
            self._watching_too_few = False
            if self._claiming and now >= self._sweep_at and self._contact.is_settled(now):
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
        batch, claims = self._leases.next_batch(now), self._what_to_claim(now)
        permits = self._leases.permits
        asks_limits = any(not isinstance(x, PeekRequest) and x.limits for x in claims.requests)
        updates = permits.take_unsent() if asks_limits or now >= self._resend_updates_at else None
        if updates or asks_limits:
            updates = updates or LimitUpdates()
            updates.horizon_ms = self._contact.horizon_ms(now)
        if not (batch or claims.requests or self._messages or updates):
            return False
        messages, self._messages = self._messages, []
        try:
            max_jobs = int(min(claims.max_jobs, MAX_JOBS_IN_A_CALL))
            reply = await self._queue.exchange(batch, claims.requests, max_jobs, messages, updates)
        except BrokerError:
            self._leases.unanswered(batch)
            if updates:
                permits.unanswered(updates)
            raise
        answered_at = time.monotonic()
        if answered_at - now > self._queue.options.renew_every:  # the store may have stood still
            self._contact.start_again(answered_at)
        if claims.requests:  # otherwise a store need not have read its clock
            self._contact.read_clock(reply.now_ms, now, answered_at)
        self._leases.answered(batch, reply.outcomes, now)
        if reply.limited:
            self._note_limited(reply.limited, woken)
        if updates and reply.updates_refused:
            permits.unanswered(updates)
            self._resend_updates_at = answered_at + _RESEND_UPDATES_SECONDS
        if reply.resumed:
            self._consumer.resumed(reply.resumed)
        self._note_queues(reply, claims.requests, woken)
        self._consumer.claimed(reply.jobs, round(self.store_ms(time.monotonic())))
        self._unsorted.update(reply.unsorted)
        complete = Action.COMPLETE
        for settlement in batch:
            if settlement.action is not complete:
                self._ready[settlement.job.queue] = None
        self._warn_of(reply.errors, "an operation on")
        return True

    def _what_to_claim(self, now: float) -> Claims:
        """Jobs that need no permits to run again are resumed here, without asking the store."""
        while self._claiming:
            claims = self._consumer.what_to_claim(self._ready, self._backlogged, now)
            first = claims.requests[0] if claims.requests else None
            if type(first) is not ResumeRequest or first.limits:
                return claims
            self._consumer.resumed(list(first.jobs))
        return NO_CLAIMS

    def _note_limited(self, limited: dict[str, float], woken: set[str]) -> None:
        """These queues stay ready, and so are not watched: a new job would change nothing."""
        woken -= limited.keys()
        permits = self._leases.permits
        permits.refused_at |= dict.fromkeys(limited, time.monotonic())
        if permits.unsent and permits.unsent.returned:
            return  # a step has ended since the store was asked, so it is worth asking again
        for queue, seconds in limited.items():
            permits.ask_at[queue] = time.monotonic() + seconds
            asyncio.get_running_loop().call_later(seconds + _TIMER_SLACK_SECONDS, self.wake)

    def _note_queues(
        self, reply: ExchangeResult, requests: Sequence[QueueRequest], woken: set[str]
    ) -> None:
        self._backlogged.update([x.queue for x in requests if type(x) is PeekRequest])
        for queue in {job.queue: None for job in reply.jobs}:
            self._ready[queue] = self._ready.pop(queue, None)  # to the back of the line
            woken.discard(queue)
        for queue, due_in in reply.empty.items():
            if queue not in self._woken:  # a new job may have come since the store answered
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
            self._consumer.claimed(reply.doomed, round(self.store_ms(time.monotonic())))
        self._warn_of(reply.errors, "a sweep of")
        if reply.requeued:
            log.warning("requeued %d jobs whose worker stopped renewing them", reply.requeued)
            self._recheck_at = 0

    def _warn_of(self, errors: list[str], what: str) -> None:
        for error in errors:
            self._throttled.warn(
                error.partition(" ")[0], f"{self._queue.server} refused {what} {error}"
            )
