"""Serves a Worker of the engine's Python SDK: it runs the code, and we carry the messages."""

import copy
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, NoReturn

from durable_pools.context import StepContext
from durable_pools.errors import StartupError
from durable_pools.runner.execution import Execution
from durable_pools.runner.integrations import integrations
from durable_pools.runner.middleware import Chain
from durable_pools.runner.step_values import StepValues
from durable_pools.wire.messages import Json
from durable_pools.wire.names import DEFAULT
from durable_pools.wire.payloads import PayloadBounds

# Takes the worker's own address, and then the arguments of the SDK's `start_run`.
StartRun = Callable[..., Awaitable[None]]

# An app installs the SDK itself, so it may have a version that the `sdk` extra does not allow.
_PRIVATE_PARTS = ("_blocking", "_failure", "_handlers", "_prefix", "_workflow_meta", "_workflows")

_context: ContextVar[StepContext] = ContextVar("context")
_raised: ContextVar[list[BaseException]] = ContextVar("raised")  # by the turn's workflow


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


def _watched(workflow: Callable[..., Any]) -> Callable[..., Any]:
    """The SDK turns a workflow's exception into a decision, which does not have its type."""

    @wraps(workflow)
    def call(*arguments: Any) -> Any:
        try:
            return workflow(*arguments)
        except Exception as error:
            is_wrapped = isinstance(error, sys.modules["durable_worker"].StepFailed)
            _raised.get().append(error.__cause__ if is_wrapped and error.__cause__ else error)
            raise

    return call


class SdkWorker:
    def __init__(
        self, worker: Any, partition: str | None, bounds: PayloadBounds, start_run: StartRun | None
    ) -> None:
        if missing := [name for name in _PRIVATE_PARTS if not hasattr(worker, name)]:
            raise StartupError(
                f"this version of durable-worker cannot be served, since its Worker has no "
                f"{missing[0]}: install durable-pools[sdk], which chooses one that can"
            )
        self._worker = copy.copy(worker)
        self._worker._failure = _raise  # so that our own code turns exceptions into results
        self._worker._workflows = {name: _watched(x) for name, x in worker._workflows.items()}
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
        self._values = {name: StepValues(name, None, bounds) for name in self.steps}
        self._chains: dict[str, Chain] = {}
        self.concurrency = worker.concurrency
        self.address = {
            "prefix": worker._prefix,
            "namespace": worker.namespace or DEFAULT,
            "partition": worker.partition or DEFAULT,
        }
        if start_run:  # the SDK's own looks for Redis on localhost
            worker.start_run = partial(start_run, self.address)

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
        # The SDK's handlers check for cancellation themselves, and do not expect an interruption.
        result = await self._worker.aprocess_task(
            task, is_cancelled=lambda _run: execution.cancelled, on_event=execution.record
        )
        return self._values[task["name"]].write_output(result["output"])

    async def run_turn(self, task: Json, execution: Execution) -> Any:
        raised: list[BaseException] = []
        _raised.set(raised)
        decision = await execution.on_thread(
            self._worker.process_workflow_task,
            task,
            execution.report_inner_step,
            lambda _run: execution.cancelled,
        )
        if raised and decision["status"] == "failed":
            execution.turn_error = raised[0]
        raised.clear()  # each turn that waits raises too, and the traceback holds its whole history
        return decision
