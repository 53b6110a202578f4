"""Enters the middleware around a step."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack
from typing import Any

from durable_pools.context import StepContext
from durable_pools.steps import Middleware


class Chain:
    """The middleware of one step. One that swallows an exception makes the output None."""

    def __init__(self, name: str, middlewares: Sequence[Middleware], runs_on_loop: bool) -> None:
        self._name = name
        self._on_loop: list[Any] = [x for x in middlewares if runs_on_loop or _is_async(x)]
        self._on_thread: list[Any] = [x for x in middlewares if x not in self._on_loop]
        self.uses_loop = bool(self._on_loop)

    async def on_loop(self, context: StepContext, work: Callable[[], Awaitable[Any]]) -> Any:
        async with AsyncExitStack() as stack:
            for middleware in self._on_loop:
                manager = middleware(context, self._name)
                if isinstance(manager, AbstractAsyncContextManager):
                    await stack.enter_async_context(manager)
                else:
                    stack.enter_context(manager)
            return await work()

    def on_thread(self, context: StepContext, work: Callable[..., Any], *arguments: Any) -> Any:
        with ExitStack() as stack:
            for middleware in self._on_thread:
                stack.enter_context(middleware(context, self._name))
            return work(*arguments)


def _is_async(middleware: Middleware) -> bool:
    is_class = isinstance(middleware, type) and not hasattr(middleware, "__enter__")
    return is_class or inspect.isasyncgenfunction(inspect.unwrap(middleware))
