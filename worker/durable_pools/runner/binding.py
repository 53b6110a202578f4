"""Calls one step's function: on the loop or on a thread, inside its middleware."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from durable_pools.context import StepContext
from durable_pools.errors import StartupError
from durable_pools.runner.execution import Execution
from durable_pools.runner.hints import Hints
from durable_pools.runner.integrations import integrations
from durable_pools.runner.middleware import Chain
from durable_pools.runner.signature import Signature
from durable_pools.steps import Middleware, Step


class Binding:
    def __init__(self, step: Step) -> None:
        self._name = step.name
        self._signature = Signature(step.name, step.function)
        if step.batching and not self._signature.input:
            raise StartupError(f"the batch {step.name} needs a parameter for its list of inputs")
        self.hints = Hints(step, self._signature)
        self._chain = Chain(step.name, (), runs_on_loop=False)
        # A batch's inputs and outputs are checked one by one, outside the call.
        self._before: Callable[[Any], Any] = list if step.batching else self.hints.input
        self._after: Callable[[Any], Any] = _gathered if step.batching else self.hints.output

    def use(self, middlewares: Sequence[Middleware], with_integrations: bool) -> None:
        # A plain wrapper around an `async def` is called on a thread, but its work is on the loop.
        signature = self._signature
        on_loop = signature.is_async or inspect.iscoroutinefunction(signature.innermost)
        built_in = integrations(on_loop) if with_integrations else []
        self._chain = Chain(self._name, [*built_in, *middlewares], on_loop)

    def run(self, value: Any, context: StepContext, execution: Execution) -> Awaitable[Any]:
        if self._chain.uses_loop:
            return self._chain.on_loop(context, lambda: self._run(value, context, execution))
        return self._run(value, context, execution)

    async def _run(self, value: Any, context: StepContext, execution: Execution) -> Any:
        if execution.cancelled:  # while async middleware was being entered
            context.raise_if_cancelled()
        if self._signature.is_async:
            output = self._signature.call(self._before(value), context)
        else:
            call = (self._chain.on_thread, context, self._call_on_thread, value, context)
            if not inspect.isawaitable(output := await execution.on_thread(*call)):
                return output
        return self._after(await execution.interruptibly(output))

    def _call_on_thread(self, value: Any, context: StepContext) -> Any:
        output = self._signature.call(self._before(value), context)
        return output if inspect.isawaitable(output) else self._after(output)


def _gathered(outputs: Any) -> Any:
    """A generator's work is done inside the middleware, and on the step's thread."""
    return list(outputs) if inspect.isgenerator(outputs) or isinstance(outputs, map) else outputs
