"""The app that a step author writes."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, overload

from durable_pools.concurrency import ConcurrencyOption, resolve
from durable_pools.steps import Lifespan, Middleware, Step, StepRegistry
from durable_pools.wire.batches import Batching
from durable_pools.wire.descriptor import checked_capabilities
from durable_pools.wire.fairness import parse_path
from durable_pools.wire.limits import Limit, by_name, checked_limits
from durable_pools.wire.names import check_name

if TYPE_CHECKING:
    import asyncio

Function = TypeVar("Function", bound=Callable[..., Any])
AnyMiddleware = TypeVar("AnyMiddleware", bound=Middleware)


class Worker(StepRegistry):
    """A set of steps.

    `lifespan` is entered once in each runner before any step, and what it yields is `ctx.state`.
    `concurrency` applies where neither the pool nor the command line sets one.
    `integrations=False` leaves out the built-in middleware for Django and Sentry.
    `capabilities` are the words that a workflow may ask of a step with `requires`.
    """

    def __init__(
        self,
        *,
        lifespan: Lifespan | None = None,
        concurrency: ConcurrencyOption = 1,
        middleware: Sequence[Middleware] = (),
        integrations: bool = True,
        capabilities: Sequence[str] = (),
    ) -> None:
        self.capabilities = checked_capabilities(capabilities)
        self.lifespan = lifespan
        self.concurrency = resolve(concurrency)
        self.integrations = integrations
        self.steps = {}
        self.middlewares = []
        for each in middleware:
            self.middleware(each)

    def middleware(self, middleware: AnyMiddleware, /) -> AnyMiddleware:
        """Enter `middleware(ctx, name)`, a context manager, around every step.

        The first is the outermost. Each is entered on the step's own thread, except that one made
        with `asynccontextmanager` is entered on the runner's loop.
        """
        if (
            not callable(middleware)
            or inspect.isgeneratorfunction(middleware)
            or (inspect.isasyncgenfunction(middleware) or inspect.iscoroutinefunction(middleware))
        ):
            raise ValueError(
                "middleware takes (ctx, name) and returns a context manager: write it as a "
                f"generator under @contextmanager or @asynccontextmanager, not as {middleware!r}"
            )
        self.middlewares.append(middleware)
        return middleware

    @overload
    def step(self, name: Function, /) -> Function: ...

    @overload
    def step(
        self,
        name: str | None = None,
        *,
        timeout: float | None = None,
        limits: Sequence[Limit] = (),
        fair_by: str | None = None,
    ) -> Callable[[Function], Function]: ...

    def step(
        self,
        name: Any = None,
        *,
        timeout: float | None = None,
        limits: Sequence[Limit] = (),
        fair_by: str | None = None,
    ) -> Any:
        """Register a function as the step `name`, by default its own name, and return it unchanged.

        An `async def` runs on the runner's event loop and a `def` on a thread. After `timeout`
        seconds the step fails, and the engine may retry it. It starts only once each of its
        `limits` has room. `fair_by` is a path into the input, such as "customer.id": in a backlog,
        each value that is found there gets an equal share of the starts.
        """
        return self._decorator(name, timeout, limits, fair_by, None)

    @overload
    def batch(self, name: Function, /) -> Function: ...

    @overload
    def batch(
        self,
        name: str | None = None,
        *,
        max_size: int = 32,
        max_wait: float = 0.05,
        timeout: float | None = None,
        limits: Sequence[Limit] = (),
        fair_by: str | None = None,
    ) -> Callable[[Function], Function]: ...

    def batch(
        self,
        name: Any = None,
        *,
        max_size: int = 32,
        max_wait: float = 0.05,
        timeout: float | None = None,
        limits: Sequence[Limit] = (),
        fair_by: str | None = None,
    ) -> Any:
        """Like `step`, for a function that takes a list of inputs and returns an output for each.

        It is called once `max_size` steps have gathered, or the first has waited `max_wait`
        seconds. An exception in an output's place fails that step alone. If the function raises,
        it is called again with each half, until the input that causes it fails alone.
        """
        return self._decorator(name, timeout, limits, fair_by, Batching(max_size, max_wait))

    def _decorator(
        self,
        name: Any,
        timeout: float | None,
        limits: Sequence[Limit],
        fair_by: str | None,
        batching: Batching | None,
    ) -> Any:
        if callable(name):
            return self._decorator(None, timeout, limits, fair_by, batching)(name)
        if timeout is not None and not (
            isinstance(timeout, int | float) and 0 < timeout < math.inf
        ):
            raise ValueError(f"a step's timeout is a positive number of seconds, not {timeout!r}")
        limits = checked_limits(limits)
        path = () if fair_by is None else parse_path(fair_by)

        def register(function: Function) -> Function:
            if (chosen := getattr(function, "__name__", None) if name is None else name) is None:
                raise ValueError(f'{function!r} has no name: give one, as in worker.step("name")')
            step = Step(chosen, function, timeout, limits, path, batching)
            check_name("the step name", step.name)
            if step.name in self.steps:
                raise ValueError(f"the step {step.name!r} is defined twice")
            if limits:  # refuses a name that has other values on another step
                by_name(limit for each in (*self.steps.values(), step) for limit in each.limits)
            self.steps[step.name] = step
            return function

        return register

    async def serve(
        self,
        redis_url: str | None = None,
        *,
        stop: "asyncio.Event | None" = None,
        **settings: Any,
    ) -> None:
        """Serve on the running event loop until `stop` is set or the task is cancelled, then drain.

        `settings` are the options of `durable-pools run`, with durations in seconds. Steps share
        the loop with the leases here, so one that blocks it for longer than a lease may run twice.
        """
        from durable_pools.launch.embedded import serve
        from durable_pools.settings import Settings

        await serve(self, Settings(redis_url=redis_url, **settings), stop)
