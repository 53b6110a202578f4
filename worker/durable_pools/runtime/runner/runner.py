"""Runs each job that the supervisor sends, and turns whatever happens into one reply."""

import asyncio
import logging
import traceback
from contextlib import AsyncExitStack
from typing import Any

from durable_pools.errors import StartupError
from durable_pools.runtime.logs import Sparingly, current_step
from durable_pools.runtime.protocol import Reports
from durable_pools.runtime.runner.app import App, Handler
from durable_pools.runtime.runner.execution import Execution, Host
from durable_pools.runtime.runner.loading import one_line
from durable_pools.runtime.runner.sdk import is_fatal
from durable_pools.runtime.runner.tracing import span_maker
from durable_pools.wire.messages import (
    Head,
    Json,
    Kind,
    cancellation,
    now_ms,
    read_task,
    sealed_failure,
)
from durable_pools.wire.payloads import PayloadError, dumps, encode, unsafe_integer

log = logging.getLogger(__name__)

_MAX_ERROR_TEXT = 8192
_RESULT, _DECISION = Kind.RESULT.value, Kind.DECISION.value


class Runner:
    def __init__(self, app: App, reports: Reports) -> None:
        self._app = app
        self._reports = reports
        self._host = Host(reports, app.limits)
        self.threads = self._host.threads
        self._running: dict[int, tuple[Execution, asyncio.Task[None]]] = {}
        self._closed = asyncio.Event()
        self._overdue: dict[asyncio.Task[Any] | None, float] = {}
        self._sparingly = Sparingly(log)

    async def serve(self) -> None:
        async with AsyncExitStack() as stack:
            stack.callback(self.threads.shutdown, wait=False)
            try:
                await self._app.enter(stack)
            except (Exception, SystemExit) as error:
                raise StartupError(f"the app's lifespan raised {one_line(error)}") from error
            self._reports.ready(self._app.manifest)
            try:
                await self._closed.wait()
            finally:
                for ticket in self._running:
                    self.cancel(ticket)

    def start(self, batch: list[tuple[int, bytes]]) -> None:
        loop = asyncio.get_running_loop()
        for ticket, data in batch:
            execution = Execution(ticket, self._host)
            self._running[ticket] = execution, loop.create_task(self._run(execution, data))

    def cancel(self, ticket: int) -> None:
        if ticket in self._running:
            self._running[ticket][0].cancel()

    def drain(self) -> None:
        self._host.draining = True

    def close(self) -> None:
        self._closed.set()

    def break_overdue_step(self) -> None:
        """A signal handler: frees the loop from a step that is blocking it past its timeout."""
        task = asyncio.current_task()
        if task in self._overdue and now_ms() >= self._overdue[task]:
            raise asyncio.CancelledError

    async def _run(self, execution: Execution, data: bytes) -> None:
        try:
            head, task = read_task(data, self._app.limits)
            current_step.set(head)
            if head.step_id is None:
                payload, ok = await self._turn(head, task, execution)
                self._reports.finished(execution.ticket, _DECISION, payload, ok)
            else:
                payload, ok = await self._step(head, task, execution)
                self._reports.finished(
                    execution.ticket, _RESULT, execution.with_events(payload), ok
                )
        except PayloadError as error:
            self._reports.rejected(execution.ticket, f"the task {error}")
        except Exception as error:
            # Such as MemoryError. Unreported, the job would be held for ever.
            log.exception("the runner could not handle a job")
            self._reports.rejected(execution.ticket, f"the runner raised {one_line(error)}")
        finally:
            del self._running[execution.ticket]

    async def _step(self, head: Head, task: Json, execution: Execution) -> tuple[bytes, bool]:
        result = head.ids()
        result["startedAt"] = now_ms()
        handler = self._app.steps.get(head.name)
        if "sealed" in task:
            return self._failed(result, sealed_failure())
        if handler is None:
            error = {"message": f"no handler for {head.name}", "retryable": False}
            return self._failed(result, error)
        try:
            output = await self._call(handler, head, task, execution)
        except BaseException as error:  # even SystemExit is only this step's failure
            return self._failed(result, self._judge(error, head, execution))
        return self._encoded(result, {**result, "status": "completed", "output": output}, head)

    async def _turn(self, head: Head, task: Json, execution: Execution) -> tuple[bytes, bool]:
        base: Json = {"taskId": task.get("taskId"), "runId": head.run_id, "commands": []}
        handler = self._app.workflows.get(head.name)
        if "sealed" in task:
            return self._failed(base, sealed_failure())
        if handler is None:
            error = {"message": f"no workflow registered for {head.name}", "code": "no_workflow"}
            return self._failed(base, error)
        try:
            decision = await self._call(handler, head, task, execution)
        except BaseException as error:
            return self._failed(base, self._judge(error, head, execution))
        return self._encoded(base, decision, head)

    async def _call(self, handler: Handler, head: Head, task: Json, execution: Execution) -> Any:
        if execution.cancelled:
            raise asyncio.CancelledError
        timeout = self._app.manifest["timeouts"].get(head.name)
        if timeout is not None:
            self._overdue[asyncio.current_task()] = now_ms() + timeout * 1000
        try:
            if not isinstance(traceparent := task.get("traceparent"), str):
                return await handler(task, execution)
            with span_maker()(head, traceparent):
                return await handler(task, execution)
        finally:
            if timeout is not None:
                del self._overdue[asyncio.current_task()]

    def _judge(self, error: BaseException, head: Head, execution: Execution) -> Json:
        if execution.cancelled and (
            isinstance(error, asyncio.CancelledError) or type(error).__name__ == "Cancelled"
        ):
            return cancellation(head.run_id)
        message = _text_of(error)[:_MAX_ERROR_TEXT]
        if is_fatal(error):
            log.warning("the step failed for good: %s", message)
            extras = {key: getattr(error, key, None) for key in ("code", "details")}
            given = {key: value for key, value in extras.items() if value is not None}
            return {"message": message, "retryable": False, **given}
        log.warning("the step failed: %s", message, exc_info=error)
        stack = "".join(traceback.format_exception(error))
        return {"message": message, "stack": stack[-_MAX_ERROR_TEXT:]}

    def _encoded(self, base: Json, reply: Json, head: Head) -> tuple[bytes, bool]:
        try:
            payload = encode(reply, self._app.limits)
        except PayloadError as problem:
            message = f"the output of {head.name} {problem}"
            log.warning("%s", message)
            error = {"message": message, "code": "invalid_output", "retryable": False}
            return self._failed(base, error)
        if (number := unsafe_integer(payload)) is not None:
            self._sparingly.warn(
                head.name,
                f"the output has the integer {number}, beyond 2^53, which the engine will round: "
                "return it as a string",
            )
        return payload, reply["status"] != "failed"

    def _failed(self, base: Json, error: Json) -> tuple[bytes, bool]:
        reply = {**base, "status": "failed", "error": error}
        try:
            return encode(reply, self._app.limits), False
        except PayloadError as problem:
            error.pop("code", None)
            error["details"] = f"(left out: the error {problem})"
            return dumps(reply), False


def _text_of(error: BaseException) -> str:
    """For most errors just their text, as the engine's other workers report them."""
    line = traceback.format_exception_only(error)[-1].strip()  # survives a broken __str__
    if isinstance(error, Exception) and "<exception str() failed>" not in line:
        return str(error) or line
    return line
