"""Consumes step results: those of one run in order, and different runs side by side."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from durable_pools.client.broker import Broker
from durable_pools.queues.jobs import Action, ClaimRequest, Job, Settlement
from durable_pools.supervisor.lease_loop import LeaseLoop
from durable_pools.supervisor.leases import Leases
from durable_pools.supervisor.scheduler import NO_CLAIMS, Claims
from durable_pools.wire.messages import Json, Kind, read_message
from durable_pools.wire.payloads import Limits, PayloadError

log = logging.getLogger(__name__)

RETRY_DELAYS = (0.5, 1, 2, 4, 8)
_LOOKAHEAD = 256  # results held beyond those being handled, so that one busy run blocks no other
_MAX_STALLS = 5


@dataclass(frozen=True)
class StepResult:
    run_id: str
    seq: int
    step_id: str
    status: str  # "completed" or "failed"
    output: Any = None
    error: Json | None = None
    started_at: int | None = None  # in milliseconds since 1970
    events: tuple[Json, ...] = ()


def read_result(data: bytes, limits: Limits) -> StepResult:
    """Raises PayloadError."""
    match message := read_message(data, limits):
        case {
            "runId": str(run_id),
            "seq": int(seq),
            "stepId": str(step_id),
            "status": "completed" | "failed" as status,
        }:
            error, events = message.get("error"), message.get("events")
            return StepResult(
                run_id,
                seq,
                step_id,
                status,
                message.get("output"),
                error if isinstance(error, dict) else None,
                message.get("startedAt"),
                tuple(events) if isinstance(events, list) else (),
            )
    raise PayloadError("lacks a runId, a seq, a stepId or a status")


Handler = Callable[[StepResult], Awaitable[object]]


class ResultConsumer:
    def __init__(self, broker: Broker, handler: Handler, concurrency: int) -> None:
        self._handler = handler
        self._limits = broker.settings.limits
        self._queue = broker.layout.queue(Kind.RESULT)
        # Every result is on its run's critical path, so polling never backs off.
        terms = replace(broker.options, idle_backoff_max=1, max_stalls=_MAX_STALLS)
        self._consumer = broker.backend.queue([self._queue], terms)
        self._leases = Leases()
        self._lease_loop = LeaseLoop(self._consumer, self._leases, self)
        self._most = concurrency + _LOOKAHEAD
        self._slots = asyncio.Semaphore(concurrency)
        self._lines: dict[str, deque[tuple[Job, StepResult]]] = {}
        self._unhandled: dict[Job, None] = {}  # in the order claimed
        self._handling: set[asyncio.Task[None]] = set()
        self._closing = False

    async def run(self) -> NoReturn:
        """Until cancelled. Then what has not been handled goes back to the queue."""
        running = asyncio.create_task(self._lease_loop.run())
        try:
            await asyncio.wait([running])  # not `await running`, which would pass a cancellation on
            raise running.exception() or RuntimeError("the lease loop ended")
        finally:
            try:
                await self._wind_down()
            finally:
                running.cancel()
                await asyncio.wait([running])
                await self._consumer.close()

    async def _wind_down(self) -> None:
        self._closing = True
        self._lease_loop.stop_claiming()
        for task in self._handling:
            task.cancel()
        await asyncio.gather(*self._handling, return_exceptions=True)
        for job in reversed([*self._unhandled]):  # each goes to the front
            self._settle(Action.RELEASE, job)
        deadline = asyncio.get_running_loop().time() + self._consumer.options.timeout
        while not self._lease_loop.is_quiet and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.01)

    def what_to_claim(
        self, ready: Iterable[str], backlogged: Collection[str], now: float
    ) -> Claims:
        room = self._most - len(self._unhandled) - len(self._leases.unsettled())
        return Claims([ClaimRequest(self._queue, room)], room) if room > 0 else NO_CLAIMS

    def resumed(self, jobs: list[Job]) -> None:
        """Results have no limits."""

    def lost(self, jobs: set[Job]) -> None:
        """A handler is left to finish, since a later result of its run may be waiting on it."""

    def claimed(self, jobs: list[Job], store_ms: int) -> None:
        self._leases.hold(jobs)
        self._unhandled.update(dict.fromkeys(jobs))
        if self._closing:
            for job in reversed(jobs):
                self._settle(Action.RELEASE, job)
            return
        for job in jobs:
            try:
                if job.size > self._limits.max_bytes:
                    raise self._limits.too_large(job.size)
                result = read_result(job.data, self._limits)
            except PayloadError as error:
                self._keep(job, f"job {job.label}", f"it {error}")
                continue
            if result.run_id not in self._lines:
                self._lines[result.run_id] = deque()
                self._handling.add(task := asyncio.create_task(self._follow(result.run_id)))
                task.add_done_callback(self._handling.discard)
            self._lines[result.run_id].append((job, result))

    async def _follow(self, run_id: str) -> None:
        line = self._lines[run_id]
        while line:
            job, result = line.popleft()
            if problem := job.doomed or await self._handle(result):
                self._keep(job, f"step {result.step_id} of run {run_id}", problem)
            else:
                self._settle(Action.COMPLETE, job)
        del self._lines[run_id]

    async def _handle(self, result: StepResult) -> str | None:
        """Returns why it was given up on. A retry holds up its own run, and no slot."""
        for delay in (0, *RETRY_DELAYS):
            await asyncio.sleep(delay)
            try:
                async with self._slots:
                    await self._handler(result)
                return None
            except (Exception, asyncio.CancelledError) as error:
                if self._closing:
                    raise
                problem = f"the handler raised {type(error).__name__}: {error}"
                log.warning("the result of step %s: %s", result.step_id, problem)
        return problem

    def _keep(self, job: Job, what: str, why: str) -> None:
        log.error("gave up on the result of %s, kept for 24 hours in %s: %s", what, job.queue, why)
        self._settle(Action.FAIL, job, why)

    def _settle(self, action: Action, job: Job, reason: str = "") -> None:
        del self._unhandled[job]
        self._leases.settle(Settlement(action, job, reason=reason))
        self._lease_loop.wake()
