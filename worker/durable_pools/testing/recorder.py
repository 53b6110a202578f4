"""Plays the supervisor for a runner in a test."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from durable_pools.runner.app import App
from durable_pools.runner.messages import (
    Cancel,
    Charge,
    Close,
    Deferred,
    Event,
    Finished,
    Progress,
    Ready,
    Rejected,
    Report,
    Restarted,
    Start,
)
from durable_pools.runner.runner import Runner
from durable_pools.testing.outcome import StepOutcome
from durable_pools.wire.messages import timeout_failure, worker_failure


class _Job:
    timer: asyncio.TimerHandle | None = None

    def __init__(self, timeout: float | None) -> None:
        self.timeout = timeout
        self.so_far = StepOutcome()
        self.outcome: asyncio.Future[StepOutcome] = asyncio.get_running_loop().create_future()


class Recorder:
    def __init__(self, app: App) -> None:
        self.runner = Runner(app, self._hear, self._raised)
        self._jobs: dict[int, _Job] = {}
        self._tickets = count()
        self._ready = asyncio.Event()

    async def open(self) -> None:
        """Returns once the lifespan has been entered, or raises what stopped that."""
        self._serving = asyncio.create_task(self.runner.serve())
        self._serving.add_done_callback(lambda _: self._ready.set())
        await self._ready.wait()
        if self._serving.done():
            await self._serving

    async def close(self) -> None:
        self.runner.handle(Close())
        await self._serving

    async def run(self, tasks: Sequence[bytes], timeout: float | None) -> list[StepOutcome]:
        """Start these steps together, so that those of a batch step form batches."""
        jobs = {next(self._tickets): _Job(timeout) for _ in tasks}
        self._jobs |= jobs
        self.runner.handle(Start(list(zip(jobs, tasks, strict=True))))
        self._start_timeouts(list(jobs))
        return [await job.outcome for job in jobs.values()]

    def _start_timeouts(self, tickets: Sequence[int]) -> None:
        for ticket in tickets:
            if (job := self._jobs.get(ticket)) and job.timeout:
                if job.timer:
                    job.timer.cancel()
                loop = asyncio.get_running_loop()
                job.timer = loop.call_later(job.timeout, self._time_out, ticket, job.timeout)

    def _time_out(self, ticket: int, timeout: float) -> None:
        self._end(ticket, error=timeout_failure(timeout))
        self.runner.handle(Cancel(ticket))

    def _raised(self, ticket: int, error: BaseException) -> None:
        if job := self._jobs.get(ticket):
            job.so_far = replace(job.so_far, exception=error)

    def _hear(self, report: Report) -> None:
        match report:
            case Ready():
                self._ready.set()
            case Finished(ticket) if job := self._jobs.get(ticket):
                result = json.loads(report.payload)
                job.so_far.events[:] = result.get("events", ())
                self._end(ticket, output=result.get("output"), error=result.get("error"))
            case Deferred(seconds, failure):
                self._end(failure.ticket, retry_after=seconds)
            case Rejected(ticket, reason):
                self._end(ticket, error=worker_failure(reason, retryable=False))
            case Restarted(tickets):
                self._start_timeouts(tickets)
            case Event(ticket, event) if job := self._jobs.get(ticket):
                job.so_far.events.append(json.loads(event))
            case Progress(ticket, value) if job := self._jobs.get(ticket):
                job.so_far.progress.append(json.loads(value))
            case Charge(ticket, limit, amount) if job := self._jobs.get(ticket):
                job.so_far.charges[limit] = job.so_far.charges.get(limit, 0) + amount

    def _end(self, ticket: int, **fields: Any) -> None:
        if job := self._jobs.pop(ticket, None):
            if job.timer:
                job.timer.cancel()
            if not job.outcome.cancelled():
                job.outcome.set_result(replace(job.so_far, **fields))
