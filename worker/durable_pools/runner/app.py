"""The handlers that a runner serves, from our own Worker or from the engine's Python SDK."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack
from dataclasses import asdict
from typing import Any

from durable_pools.concurrency import Adaptive
from durable_pools.context import StepContext
from durable_pools.errors import HandlerMissing, StartupError
from durable_pools.runner import sentry
from durable_pools.runner.batches import Batcher
from durable_pools.runner.binding import Binding
from durable_pools.runner.execution import Execution
from durable_pools.runner.loading import one_line
from durable_pools.runner.loops import green_threads
from durable_pools.runner.messages import Manifest
from durable_pools.runner.options import RunnerOptions
from durable_pools.runner.sdk import SdkWorker, StartRun, is_sdk_worker
from durable_pools.steps import StepRegistry
from durable_pools.wire.limits import by_name
from durable_pools.wire.messages import ABSENT, Json
from durable_pools.wire.names import check_name
from durable_pools.wire.payloads import PayloadBounds

# Takes a task, and returns a step's output as JSON, or a turn's decision.
Handler = Callable[[Json, Execution], Awaitable[Any]]


class OwnWorker:
    def __init__(self, worker: StepRegistry, bounds: PayloadBounds) -> None:
        self._worker = worker
        self.bindings = {name: Binding(step, bounds) for name, step in worker.steps.items()}
        self._runs = {
            name: Batcher(step, self.bindings[name]).run
            if step.batching
            else self.bindings[name].run
            for name, step in worker.steps.items()
        }
        self.state: Any = None
        self.steps = worker.steps
        self.capabilities = worker.capabilities
        self.registrations: list[Json] = []
        own = worker.concurrency
        self.concurrency: Any = asdict(own) if isinstance(own, Adaptive) else own
        self.address: dict[str, str] = {}

    async def enter(self, stack: AsyncExitStack) -> None:
        if self._worker.lifespan is not None:
            self.state = await stack.enter_async_context(self._worker.lifespan())
        for binding in self.bindings.values():  # only now: the lifespan may import Sentry
            binding.use(self._worker.middlewares, self._worker.integrations)

    def run_step(self, task: Json, execution: Execution) -> Awaitable[Any]:
        context = StepContext(task, self.state, execution)
        return self._runs[task["name"]](task.get("input", ABSENT), context, execution)


class App:
    def __init__(
        self, workers: Sequence[Any], options: RunnerOptions, start_run: StartRun | None = None
    ) -> None:
        """`start_run` takes the place of the method of that name on the SDK's workers."""
        self.bounds = PayloadBounds(options.max_payload_bytes, options.max_payload_depth)
        # In JSON, the supervisor logs each step: see supervisor/step_log.py.
        self.logs_each_step = options.log_format == "text" or (
            options.log_level == "debug" and options.log_format != "json"
        )
        self.workers = [_adapt(worker, options, self.bounds, start_run) for worker in workers]
        self.steps: dict[str, Handler] = {}
        self.workflows: dict[str, Handler] = {}
        for worker in self.workers:
            for name in worker.steps:
                _define(self.steps, "step", name, worker.run_step)
            if isinstance(worker, SdkWorker):
                for registration in worker.registrations:
                    _define(self.workflows, "workflow", registration["name"], worker.run_turn)

        _require("step", options.steps, self.steps)
        _require("workflow", options.workflows, self.workflows)
        if not self.steps and not self.workflows:
            raise HandlerMissing("the app has no steps: register one with @worker.step")
        chosen = options.steps or options.workflows
        self.manifest = self._describe(
            options.steps if chosen else self.steps,
            options.workflows if chosen else self.workflows,
        )

    async def enter(self, stack: AsyncExitStack) -> None:
        patched_before = green_threads()
        try:
            for worker in self.workers:
                await worker.enter(stack)
        except (Exception, SystemExit) as error:
            raise StartupError(f"the app's lifespan raised {one_line(error)}") from error
        sentry.hide_our_variables()  # also where the app has turned the integrations off
        if (library := green_threads()) != patched_before:
            raise StartupError(
                f"the app's lifespan applied the patches of {library}, under which def steps would "
                "hang: apply them at the top of the app's module"
            )

    def _describe(self, steps: Collection[str], workflows: Collection[str]) -> Manifest:
        workers = self.workers
        own = [step for w in workers if isinstance(w, OwnWorker) for step in w.steps.values()]
        limits = {step.name: step.limits for step in own if step.limits}
        try:
            for name in (*steps, *workflows):
                check_name("the step or workflow name", name)
            by_name(limit for each in limits.values() for limit in each)
        except ValueError as error:
            raise StartupError(str(error)) from None
        return Manifest(
            steps=sorted(set(steps)),
            registrations=[r for w in workers for r in w.registrations if r["name"] in workflows],
            timeouts={step.name: step.timeout for step in own if step.timeout},
            # The process has one concurrency. If the app's workers differ, the lowest suits all.
            concurrency=min((w.concurrency for w in workers), key=_most_slots),
            address={
                part: sorted({w.address[part] for w in workers if part in w.address})
                for part in ("prefix", "namespace", "partition")
            },
            limits=limits,
            all_names=sorted({*self.steps, *self.workflows}),
            fair_by={step.name: step.fair_by for step in own if step.fair_by},
            batching={step.name: step.batching for step in own if step.batching},
            capabilities=[x for w in workers if isinstance(w, OwnWorker) for x in w.capabilities],
            input_fields={
                name: binding.input_fields()
                for worker in workers
                if isinstance(worker, OwnWorker)
                for name, binding in worker.bindings.items()
            },
        )


def _most_slots(concurrency: Any) -> float:
    if isinstance(concurrency, int | float):
        return concurrency
    return float((concurrency.get("max") if isinstance(concurrency, dict) else 0) or Adaptive().max)


def _adapt(
    worker: Any, options: RunnerOptions, bounds: PayloadBounds, start_run: StartRun | None
) -> OwnWorker | SdkWorker:
    if isinstance(worker, StepRegistry):
        return OwnWorker(worker, bounds)
    if is_sdk_worker(worker):
        return SdkWorker(worker, options.partition, bounds, start_run)
    raise StartupError(
        f"APP is a {type(worker).__name__}: it must be a Worker of durable_pools or of "
        "durable_worker, or a list of them"
    )


def _define(handlers: dict[str, Handler], what: str, name: str, handler: Handler) -> None:
    if name in handlers:
        raise StartupError(f"two of the app's workers define the {what} {name!r}")
    handlers[name] = handler


def _require(what: str, wanted: Collection[str], handlers: Collection[str]) -> None:
    if missing := sorted(set(wanted) - set(handlers)):
        has = ", ".join(sorted(handlers)) or "none"
        raise HandlerMissing(f"the app has no {what} {', '.join(missing)}; it has {has}")
