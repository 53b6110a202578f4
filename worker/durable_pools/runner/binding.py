"""Calls one step's function: on the loop or on a thread, inside its middleware."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from durable_pools.context import StepContext
from durable_pools.runner.batch_outputs import write_outputs
from durable_pools.runner.execution import Execution
from durable_pools.runner.hints import Hints
from durable_pools.runner.integrations import integrations
from durable_pools.runner.middleware import Chain
from durable_pools.runner.signature import Signature
from durable_pools.runner.step_values import StepValues
from durable_pools.steps import Middleware, Step
from durable_pools.wire.payloads import PayloadBounds


class Binding:
    """The output is written as JSON inside the middleware, and on the step's own thread.

    A generator's code runs only then, and the step may reuse a buffer once it has been written.
    """

    def __init__(self, step: Step, bounds: PayloadBounds) -> None:
        self._name = step.name
        self.signature = Signature(step.name, step.function)
        self.hints = Hints(step, self.signature)
        self.values = StepValues(step.name, self.hints, bounds)
        self._chain = Chain(step.name, (), runs_on_loop=False)
        self._before: Callable[[Any], Any] = self.values.read_input
        self._after: Callable[[Any], Any] = self.values.write_output
        if step.batching:
            self._before = list  # each input has been read already, so that a bad one fails alone
            self._after = partial(write_outputs, step, self.values)

    def input_fields(self) -> list[str]:
        return self.values.input_fields() if self.signature.input else []

    def use(self, middlewares: Sequence[Middleware], with_integrations: bool) -> None:
        # A plain wrapper around an `async def` is called on a thread, but its work is on the loop.
        innermost = self.signature.innermost
        on_loop = (
            self.signature.is_async
            or inspect.iscoroutinefunction(innermost)
            or inspect.isasyncgenfunction(innermost)
        )
        built_in = integrations(on_loop) if with_integrations else []
        self._chain = Chain(self._name, [*built_in, *middlewares], on_loop)

    def run(self, value: Any, context: StepContext, execution: Execution) -> Awaitable[Any]:
        """Gives the output as JSON, or None if middleware has swallowed an exception."""
        if self._chain.uses_loop:
            return self._chain.on_loop(context, lambda: self._run(value, context, execution))
        return self._run(value, context, execution)

    async def _run(self, value: Any, context: StepContext, execution: Execution) -> Any:
        if execution.cancelled:  # while async middleware was being entered
            context.raise_if_cancelled()
        if self.signature.is_async:
            work = self.signature.call(self._before(value), context)
        else:
            call = (self._chain.on_thread, context, self._call_on_thread, value, context)
            if not inspect.isawaitable(work := await execution.on_thread(*call)):
                return work
        return self._after(await execution.interruptibly(work))

    def _call_on_thread(self, value: Any, context: StepContext) -> Any:
        output = self.signature.call(self._before(value), context)
        if inspect.isasyncgen(output):
            return self.values.collect(output)
        return output if inspect.isawaitable(output) else self._after(output)
