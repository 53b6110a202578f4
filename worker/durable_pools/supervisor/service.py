"""Connects the job table to the I/O. Each event updates the table, and then the scheduler runs."""

import asyncio
import logging
import math
import time
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import NoReturn

from durable_pools.concurrency import resolve
from durable_pools.errors import StartupError
from durable_pools.queues.backlog import WaitingBeats
from durable_pools.queues.jobs import Job
from durable_pools.queues.layout import Layout
from durable_pools.runner.messages import (
    BadTask,
    Charge,
    Deferred,
    Event,
    Finished,
    HandedOver,
    InnerStep,
    Logged,
    Manifest,
    Progress,
    Report,
    Save,
    Split,
    Started,
)
from durable_pools.settings import Settings
from durable_pools.supervisor import scheduler
from durable_pools.supervisor.answers import Rules
from durable_pools.supervisor.cancellations import Cancellations
from durable_pools.supervisor.directives import follow_directives
from durable_pools.supervisor.failure_writer import FailureWriter
from durable_pools.supervisor.failures import Failures
from durable_pools.supervisor.heartbeats import Heartbeats
from durable_pools.supervisor.host import Host
from durable_pools.supervisor.jobs import JobTable
from durable_pools.supervisor.lease_loop import LeaseLoop
from durable_pools.supervisor.load import Load
from durable_pools.supervisor.lost_jobs import KeepingLostJobs
from durable_pools.supervisor.meter import process_age_seconds
from durable_pools.supervisor.records import Entry, RunnerState
from durable_pools.supervisor.rollout import Rollout
from durable_pools.supervisor.routes import Routes
from durable_pools.supervisor.runner_pool import RunnerPool
from durable_pools.supervisor.trouble import Trouble
from durable_pools.supervisor.waiting import beat_for_waiting_jobs
from durable_pools.wire.directives import Directives
from durable_pools.wire.messages import Json, Kind, now_ms, run_has_failed
from durable_pools.wire.share import worker_id
from durable_pools.wire.status import Feature, StartTimes

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1


class Service:
    """Made once a runner has said what it serves."""

    def __init__(
        self, settings: Settings, manifest: Manifest, layout: Layout, pool: RunnerPool, host: Host
    ) -> None:
        option = manifest.concurrency if settings.concurrency is None else settings.concurrency
        try:
            self._routes, concurrency = Routes(settings, manifest, layout), resolve(option)
        except ValueError as error:  # in the app's own choices: the settings were checked earlier
            raise StartupError(str(error)) from None
        self._pool = pool
        # Read before the first claim: the operator treats any lease that is older than this time
        # as one that a dead container of this pod left behind.
        self._started_ms = now_ms()
        self.trouble = Trouble()
        self._batch_at = math.inf  # when `_start_batches` is next called
        self.directives: Directives | None = None  # nothing is claimed until they have been read
        self._routes.apply_limits(())

        names, options = self._routes.names, self._routes.lease_options
        backend = host.backend(settings.servers, layout)
        self._presence = backend.presence(options)
        self._queue = KeepingLostJobs(
            backend.queue(list(names), options),
            self._presence.server_id,
            lambda: self.table.leases.held,
        )
        rules = Rules(
            bounds=settings.bounds,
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
        failures = Failures(
            settings.pod_name, settings.max_failure_records, settings.max_failure_bytes
        )
        self.table = JobTable(names, rules, self._ended, rollout, failures=failures)
        self._failure_writer = FailureWriter(
            self._presence.backlog.failures,
            list(names),
            failures,
            settings.max_failure_age,
            lambda: self.table.store_ms(time.monotonic()),
        )
        self._step_log = host.step_log
        self.load = Load(concurrency, settings, self.table, host.meter(pool.pids))
        self.lease_loop = LeaseLoop(self._queue, self.table.leases, self, self._schedule_now)
        self._cancellations = Cancellations(
            self._presence,
            self._routes.control_sources,
            self._queue.was_claimed_before,
            self.lease_loop.store_ms,
        )
        self._may_have_jobs: Iterable[str] = ()  # the lease loop's queues that were not empty
        descriptor = self._routes.descriptor(settings.instance_id)
        self._heartbeats = Heartbeats(
            self._presence, self.table, descriptor, self._status, manifest.all_names
        )
        groups = ", ".join(dict.fromkeys(each for name in names.values() for each in name.groups))
        prefix = layout.address.effective_prefix
        log.info("serving %s from %s at %s", groups, prefix, settings.servers)

    async def run(self) -> None:
        """Work until cancelled, then take the worker's heartbeats out of the store."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.lease_loop.run())
                tasks.create_task(self._tend_backlog())
                tasks.create_task(self._send_heartbeats())
                tasks.create_task(self._keep_time())
                key = self._routes.directives_key
                tasks.create_task(follow_directives(self._presence, key, self._obey))
        finally:
            if self._step_log:
                self._step_log.tick((), time.monotonic())
            if self.lease_loop.connected:
                await self._heartbeats.withdraw()
                await self._failure_writer.finish()
            await self._queue.close()
            await self._presence.close()

    async def _send_heartbeats(self) -> None:
        """A heartbeat tells the operator that the pod works, so the first waits until it can."""
        await self.lease_loop.has_connected.wait()
        await self._heartbeats.run()

    async def _tend_backlog(self) -> None:
        await self.lease_loop.has_connected.wait()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._cancellations.run(self._cancel))
            tasks.create_task(self._failure_writer.run())
            beats = WaitingBeats(self._routes.layout, self._routes.groups)
            await beat_for_waiting_jobs(self._presence.backlog, beats, self._waiting_for_us)

    def _waiting_for_us(self) -> list[str]:
        is_able = self.lease_loop.connected and self._pool.is_serving and not self.table.draining
        return list(self._may_have_jobs) if is_able else []

    def drain(self) -> None:
        self.table.drain(time.monotonic())
        self.lease_loop.stop_claiming()
        self._pool.drain()
        self._heartbeats.refresh()

    def hand_back_all(self) -> None:
        """Call this only once the runners are dead."""
        now = time.monotonic()
        if self._step_log:
            running = (entry for entry in self.table.states.in_flight if entry.runner)
            self._step_log.stopped(running, b"killed", now)
        self.table.hand_back_all(now)
        self.lease_loop.wake()

    def schedule(self, now: float) -> None:
        """Start whatever can start, and have the lease loop settle and claim."""
        table, runners = self.table, self._pool.runners
        if table.states.waiting:
            capacity, ready = self.load.capacity(now), self.lease_loop.ready
            for runner, entries in scheduler.where_to_start(table, runners, capacity, now, ready):
                table.start(runner, entries, now)
        if table.states.waiting and (at := scheduler.next_batch_at(table, now)) < self._batch_at:
            self._batch_at = at
            asyncio.get_running_loop().call_later(at - now, self._start_batches)
        if table.leases.unstored or table.leases.checkpoints.is_due(now):
            self.lease_loop.renew_early()
        self.lease_loop.wake()

    # What the lease loop asks and tells.

    def what_to_claim(
        self, ready: Iterable[str], backlogged: Collection[str], now: float
    ) -> scheduler.Claims:
        self._may_have_jobs = ready
        if self.directives is None or not self._cancellations.is_up_to_date:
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
        self._end_those_of_ended_runs(entries, now)
        if self.table.leases.has_unsent and scheduler.all_can_start(self.table, self._pool.runners):
            # The lease loop is about to call the store again. These start once it has, so that
            # the store does not stand idle while they are handed to a runner.
            asyncio.get_running_loop().call_soon(self._schedule_now)
        else:
            self.schedule(now)
        self.load.claimed(entries)
        if self._routes.layout.queues_beats:
            for beat in self._heartbeats.pickup_beats(entries):
                self.lease_loop.send(self._routes.message(Kind.BEAT, beat))

    def resumed(self, jobs: list[Job]) -> None:
        now = time.monotonic()
        self.table.resume(jobs, now)
        self._end_those_of_ended_runs(self.table.states.waiting, now)
        self.schedule(now)

    def lost(self, jobs: set[Job]) -> None:
        now = time.monotonic()
        self.table.lose(jobs, now)
        self.schedule(now)

    # What the runner pool asks and tells.

    def reported(self, runner: RunnerState, reports: Sequence[Report]) -> None:
        now, permits = time.monotonic(), self.table.leases.permits
        if self._step_log:
            self._step_log.reported(runner, reports, now)
        for report in reports:
            match report:
                case Finished():
                    self.trouble.causes.clear()
                    self.table.finish(runner, report, now)
                case Started(tickets):
                    for each in filter(None, map(runner.jobs.get, tickets)):
                        permits.started(each.job)
                case Charge(ticket, limit, amount):  # which may come from a thread of an ended step
                    entry = runner.jobs.get(ticket)
                    permits.charge(entry.job if entry else None, limit, amount)
                case Deferred():
                    self.table.retry_after(runner, report, now)
                case Save():
                    self.table.save(runner, report)
                case HandedOver(ticket):
                    self.table.hand_over(runner, ticket, now)
                case Split():
                    self.table.split(runner, report, now)
                case BadTask():
                    self.table.reject(runner, report, now)
                case Event(ticket, event) if entry := runner.jobs.get(ticket):
                    self._heartbeats.show(entry, event)
                case Progress(ticket, value) if entry := runner.jobs.get(ticket):
                    entry.progress = value
                case Logged(tickets, line):
                    for each in filter(None, map(runner.jobs.get, tickets)):
                        each.add_line(line)
                case InnerStep(event):
                    self.lease_loop.send(self._routes.message(Kind.STEP_EVENT, event))
        self.schedule(now)

    def crashed(self, runner: RunnerState, how: str, is_out_of_memory: bool) -> None:
        if runner.was_killed:
            others = len(runner.jobs) - len(runner.overdue)
            log.warning("killed a runner to stop a step, with %d others in flight", others)
        else:
            log.error("a runner %s with %d steps in flight", how, len(runner.jobs))
            self.trouble.crashed(runner, how)
        now = time.monotonic()
        if self._step_log:
            outcome = b"killed" if runner.was_killed else b"crashed"
            self._step_log.stopped(runner.jobs.values(), outcome, now)
        self.table.crash(runner, how, now, is_out_of_memory)

    def needs_runners(self) -> bool:
        return not self.table.draining or bool(self.table.states.waiting)

    def _obey(self, directives: Directives) -> None:
        self.directives = directives
        self.table.failures.obey(directives)
        self._routes.apply_limits(directives.limits)
        self.table.obey(directives)
        self.lease_loop.wake()

    def _start_batches(self) -> None:
        self._batch_at = math.inf
        self._schedule_now()

    def _schedule_now(self) -> None:
        self.schedule(time.monotonic())

    def _cancel(self) -> None:
        now = time.monotonic()
        self._end_those_of_ended_runs(self.table.unended(), now)
        self.schedule(now)

    def _end_those_of_ended_runs(self, entries: Iterable[Entry], now: float) -> None:
        cancelled, failed = self._cancellations.among(entries)
        if cancelled or failed:
            self.table.cancel(cancelled, now)
            self.table.cancel(failed, now, run_has_failed)

    def _ended(self, entry: Entry, ok: bool, now: float) -> None:
        self.load.ended(entry, ok, now)
        if entry.progress is not None:
            self._heartbeats.last_beat(entry)

    @cached_property
    def _start_times(self) -> StartTimes | None:
        """First read for the first heartbeat, which is where the start ends."""
        ready = self._pool.first_ready
        if ready is None or ready.import_seconds is None:
            return None
        import_ms = round(1000 * ready.import_seconds)
        lifespan_ms = round(1000 * ready.lifespan_seconds)
        age = process_age_seconds()
        worker_ms = None if age is None else max(round(1000 * age) - import_ms - lifespan_ms, 0)
        return StartTimes(worker_ms, import_ms, lifespan_ms)

    def _status(self) -> Json:
        status = self.load.status()
        status["startedAt"] = self._started_ms
        status["features"] = list(Feature)
        if self._start_times:
            status["startMs"] = list(self._start_times)
        if self.table.draining:
            status["draining"] = True
        if recorded_ms := self.table.failures.recorded_ms:
            status["recordedAt"] = recorded_ms
        if self.table.poisons:
            status["poisons"] = list(self.table.poisons)
        return status | self.trouble.status()

    async def _keep_time(self) -> NoReturn:
        connections = 1
        while True:
            await asyncio.sleep(min(_TICK_SECONDS, self.table.next_timeout - time.monotonic()))
            now = time.monotonic()
            runners = self._pool.runners
            self.trouble.observe(self.table.states, runners, now)
            self.table.expire(now)
            self.load.tick(now)
            if self._step_log:
                self._step_log.tick(runners, now)
            if self.table.failures.unwritten.count:
                self._failure_writer.wake()
            has_room = self.load.has_room_for_another_runner
            in_the_way = scheduler.runners_in_the_way(self.table, runners, now, has_room)
            self._pool.review(now, has_room, in_the_way)
            self.schedule(now)
            if self.lease_loop.connections > connections:  # the store may have lost our heartbeats
                connections = self.lease_loop.connections
                self._heartbeats.refresh()
