"""The worker at work. Each event goes into the job table, and then the scheduler is asked."""

import asyncio
import logging
import math
import time
from collections.abc import Collection, Iterable, Sequence
from typing import NoReturn

from durable_pools.concurrency import resolve
from durable_pools.errors import StartupError
from durable_pools.queues.backend import Backend
from durable_pools.queues.jobs import Job
from durable_pools.queues.layout import Layout
from durable_pools.runner.messages import (
    Charge,
    Deferred,
    Event,
    Finished,
    InnerStep,
    Manifest,
    Progress,
    Rejected,
    Report,
    Restarted,
    Started,
)
from durable_pools.settings import Settings
from durable_pools.supervisor import scheduler
from durable_pools.supervisor.answers import Rules
from durable_pools.supervisor.cancellations import Cancellations
from durable_pools.supervisor.directives import follow_directives
from durable_pools.supervisor.heartbeats import Heartbeats
from durable_pools.supervisor.jobs import JobTable
from durable_pools.supervisor.lease_loop import LeaseLoop
from durable_pools.supervisor.load import Load
from durable_pools.supervisor.meter import Meter
from durable_pools.supervisor.records import Entry, RunnerState
from durable_pools.supervisor.rollout import Rollout
from durable_pools.supervisor.routes import Routes
from durable_pools.supervisor.runner_pool import RunnerPool
from durable_pools.wire.directives import Directives
from durable_pools.wire.messages import Json, Kind, now_ms
from durable_pools.wire.share import worker_id
from durable_pools.wire.status import Feature

log = logging.getLogger(__name__)

_TICK = 0.1


class Service:
    """Made once a runner has said what it serves."""

    def __init__(
        self, settings: Settings, manifest: Manifest, layout: Layout, pool: RunnerPool
    ) -> None:
        option = manifest.concurrency if settings.concurrency is None else settings.concurrency
        try:
            self._routes, concurrency = Routes(settings, manifest, layout), resolve(option)
        except ValueError as error:  # the settings have been checked, but not what the app asks for
            raise StartupError(str(error)) from None
        self._pool = pool
        # Before the queue is made: the operator takes an older lease for a dead container's.
        self._started_ms = now_ms()
        self.crashes = self._crashes_in_a_row = 0
        self._last_crash = ""
        self._batch_at = math.inf  # when `_start_batches` is next called
        self.directives: Directives | None = None  # nothing is claimed until they have been read
        self._routes.apply_limits(())

        names, options = self._routes.names, self._routes.lease_options
        backend = Backend(settings.servers, layout)
        self._queue = backend.queue(list(names), options)
        self._presence = backend.presence(options)
        rules = Rules(
            limits=settings.limits,
            max_stalls=self._queue.max_stalls,
            stalled_too_often=self._queue.stalled_too_often,
            address=self._routes.reply,
            max_retry_after=settings.max_retry_after,
        )
        rollout = Rollout(
            settings.candidate is not None,
            worker_id(settings.instance_id, self._started_ms),
            self._queue.was_claimed_before,
        )
        self.table = JobTable(names, rules, self._ended, rollout)
        self.load = Load(concurrency, settings, self.table, Meter(pool.pids))
        self.lease_loop = LeaseLoop(self._queue, self.table.leases, self)
        self._cancellations = Cancellations()
        descriptor = self._routes.descriptor(settings.instance_id)
        self._heartbeats = Heartbeats(self._presence, self.table, descriptor, self._status)
        tokens = ", ".join(dict.fromkeys(each for name in names.values() for each in name.tokens))
        prefix = layout.address.effective_prefix
        log.info("serving %s from %s at %s", tokens, prefix, settings.servers)

    async def run(self) -> None:
        """Work until cancelled, then take the worker's heartbeats out of the store."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.lease_loop.run())
                tasks.create_task(self._cancellations.listen(self._presence.control, self._cancel))
                tasks.create_task(self._heartbeats.run())
                tasks.create_task(self._keep_time())
                key = self._routes.directives_key
                tasks.create_task(follow_directives(self._presence, key, self._obey))
        finally:
            if self.lease_loop.connected:
                await self._heartbeats.withdraw()
            await self._queue.close()
            await self._presence.close()

    def drain(self) -> None:
        self.table.drain(time.monotonic())
        self.lease_loop.stop_claiming()
        self._pool.drain()
        self._heartbeats.refresh()

    def schedule(self, now: float) -> None:
        """Start whatever can start, and have the lease loop settle and claim."""
        table, runners = self.table, self._pool.runners
        if table.waiting:
            for runner, entries in scheduler.where_to_start(table, runners, self.load.limit, now):
                table.start(runner, entries, now)
        if table.waiting and (at := scheduler.next_batch_at(table, now)) < self._batch_at:
            self._batch_at = at
            asyncio.get_running_loop().call_later(at - now, self._start_batches)
        self.lease_loop.wake()

    # What the lease loop asks and tells.

    def what_to_claim(
        self, ready: Iterable[str], backlogged: Collection[str], now: float
    ) -> scheduler.Claims:
        if self.directives is None:
            return scheduler.NO_CLAIMS
        claims = scheduler.what_to_claim(
            ready, backlogged, self.table, self._pool.runners, self.load.capacity(now), now
        )
        if claims.short_of_memory:
            self.load.short_of_memory_at = now
        return claims

    def claimed(self, jobs: list[Job], store_ms: int) -> None:
        now = time.monotonic()
        entries = self.table.claim(jobs, now, store_ms)
        if cancelled := self._cancellations.among(entries):
            self.table.cancel(cancelled, now)
        self.schedule(now)
        self.load.claimed(entries)
        if self._routes.layout.queues_beats:
            for beat in self._heartbeats.pickup_beats(entries):
                self.lease_loop.send(self._routes.message(Kind.BEAT, beat))

    def resumed(self, jobs: list[Job]) -> None:
        self.table.resume(jobs, time.monotonic())

    def lost(self, jobs: set[Job]) -> None:
        self.table.lose(jobs)
        self.schedule(time.monotonic())

    # What the runner pool asks and tells.

    def reported(self, runner: RunnerState, reports: Sequence[Report]) -> None:
        now, permits = time.monotonic(), self.table.leases.permits
        for report in reports:
            match report:
                case Finished():
                    self._crashes_in_a_row = 0
                    self.table.finish(runner, report, now)
                case Started(tickets):
                    for each in filter(None, map(runner.jobs.get, tickets)):
                        permits.started(each.job)
                case Charge(ticket, limit, amount):  # a thread may charge after its step has ended
                    entry = runner.jobs.get(ticket)
                    permits.charge(entry.job if entry else None, limit, amount)
                case Deferred():
                    self.table.retry_after(runner, report, now)
                case Restarted(tickets):
                    self.table.restart_timeouts(filter(None, map(runner.jobs.get, tickets)), now)
                case Rejected():
                    self.table.reject(runner, report, now)
                case Event(ticket, event) if entry := runner.jobs.get(ticket):
                    self._heartbeats.show(entry, event)
                case Progress(ticket, value) if entry := runner.jobs.get(ticket):
                    entry.progress = value
                case InnerStep(event):
                    self.lease_loop.send(self._routes.message(Kind.STEP_EVENT, event))
        self.schedule(now)

    def crashed(self, runner: RunnerState, how: str) -> None:
        log.error("a runner %s with %d steps in flight", how, len(runner.jobs))
        self.crashes += 1
        self._crashes_in_a_row += 1
        self._last_crash = how
        self.table.crash(runner, how, time.monotonic())
        self.lease_loop.renew_now()  # which stores any stall that was counted

    def needs_runners(self) -> bool:
        return not self.table.draining or bool(self.table.waiting)

    def _obey(self, directives: Directives) -> None:
        self.directives = directives
        self._routes.apply_limits(directives.limits)
        self.table.obey(directives.share)
        self.lease_loop.wake()

    def _start_batches(self) -> None:
        self._batch_at = math.inf
        self.schedule(time.monotonic())

    def _cancel(self) -> None:
        now = time.monotonic()
        self.table.cancel(self._cancellations.among(self.table.unended()), now)
        self.schedule(now)

    def _ended(self, entry: Entry, ok: bool, now: float) -> None:
        self.load.ended(entry, ok, now)
        if entry.progress is not None:
            self._heartbeats.last_beat(entry)

    def _status(self) -> Json:
        status = self.load.status()
        status["startedAt"] = self._started_ms
        status["features"] = list(Feature)
        if self.table.draining:
            status["draining"] = True
        if self.table.poisons:
            status["poisons"] = list(self.table.poisons)
        if self._crashes_in_a_row:
            status["crashesInARow"] = self._crashes_in_a_row
            status["lastCrash"] = self._last_crash
        return status

    async def _keep_time(self) -> NoReturn:
        connections = 1
        while True:
            await asyncio.sleep(min(_TICK, self.table.next_timeout - time.monotonic()))
            now = time.monotonic()
            self.table.expire(now)
            self.load.tick(now)
            self._pool.review(now, self.load.has_room_for_another_runner)
            self.schedule(now)
            if self.lease_loop.connections > connections:  # the store may have lost our heartbeats
                connections = self.lease_loop.connections
                self._heartbeats.refresh()
