"""Runs each job that the supervisor sends, and turns whatever happens into one report."""

import asyncio
import contextvars
import logging
import math
import time
from collections.abc import Callable
from contextlib import AsyncExitStack

from durable_pools.logs import current_step, log_failure
from durable_pools.runner.app import App
from durable_pools.runner.batches import SPLIT
from durable_pools.runner.checkpoints import Checkpoint
from durable_pools.runner.execution import Execution, Shared
from durable_pools.runner.failures import stack_of
from durable_pools.runner.loading import one_line
from durable_pools.runner.loops import containing_exits
from durable_pools.runner.messages import (
    AskStarted,
    BadTask,
    Cancel,
    Close,
    Command,
    Deferred,
    Drain,
    HandedOver,
    Ready,
    Report,
    Start,
    Started,
)
from durable_pools.runner.replies import Replies, Reply
from durable_pools.runner.tracing import span_maker
from durable_pools.wire.messages import Json, no_handler_failure, now_ms, read_task, sealed_failure
from durable_pools.wire.payloads import PayloadError
from durable_pools.wire.status import SEALED_ERROR_TYPE

log = logging.getLogger(__name__)


class Runner:
    def __init__(
        self,
        app: App,
        report: Callable[[Report], None],
        on_error: Callable[[int, BaseException], None] | None = None,
        on_entered: Callable[[], None] = lambda: None,
        import_seconds: float | None = None,
    ) -> None:
        """`report` is called from any thread. `on_error` is given what each step raises.

        `on_entered` is called once the app's lifespan has been entered.
        """
        self._on_entered = on_entered
        self._on_error = on_error
        self._import_seconds = import_seconds
        self._app = app
        self.shared = Shared(report, app.bounds)
        self._replies = Replies(app.bounds)
        self._running: dict[int, Execution] = {}
        self._closed = asyncio.Event()

    async def serve(self) -> None:
        """Enter the app's lifespan, report Ready, and stay in the lifespan until told to close."""
        self._loop = asyncio.get_running_loop()
        async with AsyncExitStack() as stack:
            stack.callback(self.shared.threads.shutdown, wait=False)
            began = time.monotonic()
            await self._app.enter(stack)
            lifespan_seconds = time.monotonic() - began
            self._on_entered()
            stack.enter_context(containing_exits(self._loop))
            self.shared.variables = contextvars.copy_context()
            self.shared.report(Ready(self._app.manifest, self._import_seconds, lifespan_seconds))
            try:
                await self._closed.wait()
            finally:
                # The steps are cancelled to stop them. Their runs are not, so nothing is reported.
                self.shared.report = lambda _: None
                for execution in self._running.values():
                    execution.cancel()

    def handle(self, command: Command) -> None:
        match command:
            case Start(jobs, checkpoints):
                batch = jobs[0][0]
                for ticket, data in jobs:
                    self._running[ticket] = execution = Execution(ticket, data, self.shared)
                    execution.batch = batch
                    run = self._run(execution, checkpoints.get(ticket) if checkpoints else None)
                    variables = self.shared.variables.copy()
                    execution.task = asyncio.Task(run, loop=self._loop, context=variables)
            case Cancel(ticket) if ticket in self._running:
                self._running[ticket].cancel()
            case AskStarted(tickets):
                # A step's function is called in the loop's next turn, and a batch's in the second.
                self._loop.call_soon(self._loop.call_soon, self.shared.report, Started(tickets))
            case Drain():
                self.shared.draining = True
            case Close():
                self._closed.set()

    def break_overdue_step(self) -> None:
        """For a signal handler: frees the loop from a step that blocks it past its timeout."""
        execution = current_step.get()
        is_overdue = isinstance(execution, Execution) and time.monotonic() >= execution.deadline
        if is_overdue and asyncio.current_task() is not None:
            raise asyncio.CancelledError

    def break_overdue_threads(self) -> None:
        """Raises CancelledError in each thread that runs a `def` step past its timeout."""
        for execution in list(self.shared.on_threads):
            if time.monotonic() >= execution.deadline:
                execution.interrupt_thread()

    async def _run(self, execution: Execution, checkpoint: bytes | None) -> None:
        try:
            if checkpoint:
                execution.checkpoint = Checkpoint(execution.data, self._app.bounds, checkpoint)
            report: Report | None = await self._answer(execution)
        except PayloadError as error:
            report = BadTask(execution.ticket, f"the task {error}")
        except Exception as error:
            # Such as MemoryError. Unreported, the job would be held for ever.
            log_failure(log, "the runner could not handle a job", error, stack_of(error))
            report = BadTask(execution.ticket, f"the runner raised {one_line(error)}")
        del self._running[execution.ticket], execution.task
        if report is not None:
            self.shared.report(report)

    async def _answer(self, execution: Execution) -> Reply | None:
        """None for a member of a batch that has been split, which is reported as a whole."""
        head, task = read_task(execution.data, self._app.bounds)
        execution.head = head
        current_step.set(execution)
        started_ms = now_ms()
        if head.step_id is None:
            base: Json = {"taskId": task.get("taskId"), "runId": head.run_id, "commands": []}
            handler = self._app.workflows.get(head.name)
        else:
            base = head.ids()
            base["startedAt"] = started_ms
            handler = self._app.steps.get(head.name)
        if "sealed" in task:
            return self._replies.failed(execution, base, sealed_failure(), SEALED_ERROR_TYPE)
        if handler is None:
            return self._replies.failed(execution, base, no_handler_failure(head))

        if self._app.logs_each_step:
            log.info("started %s", head.name)
        try:
            if execution.cancelled:
                raise asyncio.CancelledError
            if timeout := self._app.manifest.timeouts.get(head.name):
                execution.deadline = time.monotonic() + timeout
            if isinstance(traceparent := task.get("traceparent"), str):
                with span_maker()(head, traceparent):
                    value = await handler(task, execution)
            else:
                value = await handler(task, execution)
        except BaseException as error:  # even SystemExit is only this step's failure
            execution.deadline = math.inf
            if self._on_error:
                self._on_error(execution.ticket, error)
            reply = self._replies.raised(execution, base, error)
        else:
            execution.deadline = math.inf
            if value is SPLIT:
                return None
            if self._on_error and execution.turn_error is not None:
                self._on_error(execution.ticket, execution.turn_error)
            reply = self._replies.returned(execution, base, value)
        if execution.unfinished_line:
            execution.flush_prints()
        if self._app.logs_each_step:
            log.info("%s %s after %d ms", head.name, _verb(reply), now_ms() - started_ms)
        return reply


def _verb(reply: Reply) -> str:
    if isinstance(reply, HandedOver):
        return "handed its job over"
    if isinstance(reply, Deferred):
        return f"asked to wait {reply.seconds:g}s"
    return "completed" if reply.ok else "failed"
