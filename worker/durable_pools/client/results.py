"""Consumes step results: those of one run in order, and different runs side by side."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Any, NoReturn

from durable_pools.client.broker import Broker
from durable_pools.logs import ThrottledLog
from durable_pools.queues.jobs import ANSWER_RETRY_MS, Action, ClaimRequest, Job, Settlement
from durable_pools.supervisor.lease_loop import LeaseLoop
from durable_pools.supervisor.leases import Leases
from durable_pools.supervisor.scheduler import NO_CLAIMS, Claims
from durable_pools.wire.messages import Json, Kind, read_message
from durable_pools.wire.payloads import PayloadBounds, PayloadError

log = logging.getLogger(__name__)

RETRY_DELAYS = (0.5, 1, 2, 4, ANSWER_RETRY_MS / 1000)  # the last is repeated
RETRY_FOR_SECONDS = 86_400
# Results that are held beyond those being handled, so that one run with many blocks no other.
_LOOKAHEAD = 256
# The results of runs whose handler is failing are held besides those, up to these bounds. Otherwise
# a few hundred results that always fail would stop all others for a day.
_MAX_FAILING = 4096
_MAX_FAILING_BYTES = 128 * 2**20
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


def read_result(data: bytes, bounds: PayloadBounds) -> StepResult:
    """Raises PayloadError."""
    match message := read_message(data, bounds):
        case {
            "runId": str(run_id),
            "seq": int(seq),
            "stepId": str(step_id),
            "status": "completed" | "failed" as status,
        }:
            error, events = message.get("error"), message.get("events")
            return StepResult(
                run_id=run_id,
                seq=seq,
                step_id=step_id,
                status=status,
                output=message.get("output"),
                error=error if isinstance(error, dict) else None,
                started_at=message.get("startedAt"),
                events=tuple(events) if isinstance(events, list) else (),
            )
    raise PayloadError("lacks a runId, a seq, a stepId or a status")


Handler = Callable[[StepResult], Awaitable[object]]


class ResultConsumer:
    def __init__(self, broker: Broker, handler: Handler, concurrency: int) -> None:
        self._handler = handler
        self._bounds = broker.reply_bounds
        self._queue = broker.layout.queue(Kind.RESULT)
        # A run waits for each of its results, so polling never backs off.
        options = replace(
            broker.options,
            idle_backoff_max=1,
            max_stalls=_MAX_STALLS,
            max_bytes=self._bounds.max_bytes,
        )
        self._consumer = broker.backend.queue([self._queue], options)
        self._leases = Leases()
        self._lease_loop = LeaseLoop(self._consumer, self._leases, self)
        self._max_held = concurrency + _LOOKAHEAD
        self._slots = asyncio.Semaphore(concurrency)
        self._by_run: dict[str, deque[tuple[Job, StepResult]]] = {}
        self._unhandled: dict[Job, None] = {}  # in the order claimed
        self._handling: set[asyncio.Task[None]] = set()
        self._failing: dict[str, Job] = {}  # the result that is being tried again, by run
        self._throttled = ThrottledLog(log)
        self._closing = False

    async def run(self) -> NoReturn:
        """Runs until cancelled. Results that have not been handled then go back to the queue."""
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
        room = self._max_held - len(self._unhandled) - len(self._leases.unsettled())
        if room <= 0 and self._failing:
            room = min(room + self._excused(), _LOOKAHEAD)
        return Claims([ClaimRequest(self._queue, room)], room) if room > 0 else NO_CLAIMS

    def _excused(self) -> int:
        """How many of the held results wait for a failing handler, and so take up no room."""
        behind = (job for run_id in self._failing for job, _ in self._by_run[run_id])
        sizes = [job.size for job in chain(self._failing.values(), behind)]
        return min(len(sizes), _MAX_FAILING) if sum(sizes) <= _MAX_FAILING_BYTES else 0

    def resumed(self, jobs: list[Job]) -> None:
        """Never called, since results have no limits."""

    def lost(self, jobs: set[Job]) -> None:
        """A running handler is left to finish, since its run's later results wait for it."""

    def claimed(self, jobs: list[Job], store_ms: int) -> None:
        self._leases.hold(jobs)
        self._unhandled.update(dict.fromkeys(jobs))
        if self._closing:
            for job in reversed(jobs):
                self._settle(Action.RELEASE, job)
            return
        for job in jobs:
            try:
                if job.size > self._bounds.max_bytes:
                    raise self._bounds.too_large(job.size)
                result = read_result(job.data, self._bounds)
            except PayloadError as error:
                self._give_up(job, f"job {job.label}", f"it {error}")
                continue
            if result.run_id not in self._by_run:
                self._by_run[result.run_id] = deque()
                self._handling.add(task := asyncio.create_task(self._handle_run(result.run_id)))
                task.add_done_callback(self._handling.discard)
            self._by_run[result.run_id].append((job, result))

    async def _handle_run(self, run_id: str) -> None:
        waiting = self._by_run[run_id]
        while waiting:
            job, result = waiting.popleft()
            if problem := job.doomed or await self._handle(job, result):
                self._give_up(job, f"step {result.step_id} of run {run_id}", problem)
            else:
                self._settle(Action.COMPLETE, job)
        del self._by_run[run_id]

    async def _handle(self, job: Job, result: StepResult) -> str | None:
        """Returns the last error if it failed for a whole day. No slot is held between tries."""
        if await self._try(result) is None:
            return None
        give_up_at = time.monotonic() + RETRY_FOR_SECONDS
        delays = chain(RETRY_DELAYS, repeat(RETRY_DELAYS[-1]))
        self._failing[result.run_id] = job
        try:
            while True:
                await asyncio.sleep(next(delays))
                if (problem := await self._try(result)) is None or time.monotonic() >= give_up_at:
                    return problem
        finally:
            del self._failing[result.run_id]

    async def _try(self, result: StepResult) -> str | None:
        try:
            async with self._slots:
                await self._handler(result)
        except (Exception, asyncio.CancelledError) as error:
            if self._closing:
                raise
            kind = type(error).__name__
            problem = f"the handler raised {kind}: {error}"
            self._throttled.warn(kind, f"the result of step {result.step_id}: {problem}")
            return problem
        return None

    def _give_up(self, job: Job, what: str, why: str) -> None:
        log.error("gave up on the result of %s, kept for 24 hours in %s: %s", what, job.queue, why)
        self._settle(Action.FAIL, job, why)

    def _settle(self, action: Action, job: Job, reason: str = "") -> None:
        del self._unhandled[job]
        self._leases.settle(Settlement(action, job, reason=reason))
        self._lease_loop.wake()
