"""Serves a Worker of the engine's Python SDK: it runs the code, and we carry the messages."""

import copy
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, NoReturn

from durable_pools.context import StepContext
from durable_pools.runner.execution import Execution
from durable_pools.runner.integrations import integrations
from durable_pools.runner.middleware import Chain
from durable_pools.wire.messages import Json
from durable_pools.wire.names import DEFAULT

# Takes the worker's own address, and then the arguments of the SDK's `start_run`.
StartRun = Callable[..., Awaitable[None]]

_context: ContextVar[StepContext] = ContextVar("context")


def is_sdk_worker(worker: object) -> bool:
    sdk = sys.modules.get("durable_worker")  # an app that uses it has imported it
    return sdk is not None and isinstance(worker, sdk.Worker)


def _raise(_result: Json, error: Exception, _context: object) -> NoReturn:
    raise error


def _inside(chain: Chain, handler: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(handler)  # the SDK reads its signature
    def call(*arguments: Any) -> Any:
        return chain.on_thread(_context.get(), handler, *arguments)

    return call


class SdkWorker:
    def __init__(self, worker: Any, partition: str | None, start_run: StartRun) -> None:
        self._worker = copy.copy(worker)
        self._worker._failure = _raise  # so that every handler's errors are judged in one place
        if partition is not None:
            self._worker.partition = self._worker.tenant = partition
        self.steps = [name for name in worker.names if worker.handles(name)]
        self.registrations = [
            {"name": name}
            | {
                "onError" if key == "on_error" else key: value
                for key, value in worker._workflow_meta.get(name, {}).items()
            }
            for name in worker.names
            if worker.handles_workflow(name)
        ]
        self._chains: dict[str, Chain] = {}
        self.concurrency = worker.concurrency
        self.address = {
            "prefix": worker._prefix,
            "namespace": worker.namespace or DEFAULT,
            "partition": worker.partition or DEFAULT,
        }
        worker.start_run = partial(start_run, self.address)  # its own looks for Redis on localhost

    async def enter(self, _stack: AsyncExitStack) -> None:
        """Gives the handlers the built-in middleware, each on the thread that it runs on."""
        handlers = self._worker._handlers = dict(self._worker._handlers)
        for name in self.steps:
            on_loop = not self._worker._blocking.get(name)
            chain = self._chains[name] = Chain(name, integrations(on_loop), on_loop)
            if not on_loop:
                handlers[name] = _inside(chain, handlers[name])

    async def run_step(self, task: Json, execution: Execution) -> Any:
        _context.set(context := StepContext(task, None, execution))
        if (chain := self._chains[task["name"]]).uses_loop:
            return await chain.on_loop(context, partial(self._run_step, task, execution))
        return await self._run_step(task, execution)

    async def _run_step(self, task: Json, execution: Execution) -> Any:
        # Not interrupted on cancellation: these handlers were written to be asked, not stopped.
        result = await self._worker.aprocess_task(
            task, is_cancelled=lambda _run: execution.cancelled, on_event=execution.record
        )
        return result["output"]

    async def run_turn(self, task: Json, execution: Execution) -> Any:
        return await execution.on_thread(
            self._worker.process_workflow_task,
            task,
            execution.report_inner_step,
            lambda _run: execution.cancelled,
        )
