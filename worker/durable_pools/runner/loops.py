"""The event loop that async steps run on."""

import _thread
import asyncio
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import uvloop

from durable_pools.errors import StartupError
from durable_pools.logs import current_step

T = TypeVar("T")


def green_threads() -> str | None:
    """The library, such as gevent, that has replaced real threads with its own."""
    module = _thread.start_new_thread.__module__
    return None if module == "_thread" else module.partition(".")[0]


def loop_factory(setting: str) -> Callable[[], asyncio.AbstractEventLoop]:
    """Ask once the app has been imported. uvloop cannot be nested, and blocks green threads."""
    library = green_threads()
    if library and setting == "uvloop":
        raise StartupError(
            f"{library} has patched threads, which hang on uvloop: use event-loop auto"
        )
    needs_asyncio = library or "nest_asyncio" in sys.modules
    if setting == "asyncio" or (setting == "auto" and needs_asyncio):
        return asyncio.new_event_loop
    return uvloop.new_event_loop


def run(main: Callable[[], Coroutine[Any, Any, T]], setting: str) -> T:
    is_uvloop = loop_factory(setting) is uvloop.new_event_loop
    return uvloop.run(main()) if is_uvloop else asyncio.run(main())


class _NoExit(Coroutine[Any, Any, Any]):
    """A coroutine whose SystemExit is an ordinary error. Otherwise it would stop the whole loop."""

    def __init__(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self._coroutine = coroutine

    def send(self, value: Any, /) -> Any:
        return self._resume(self._coroutine.send, value)

    def throw(self, *error: Any) -> Any:
        return self._resume(self._coroutine.throw, *error)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Any:
        return self._coroutine.__await__()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)  # debuggers and anyio read its frame

    @staticmethod
    def _resume(method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except SystemExit as error:
            raise RuntimeError(f"SystemExit: {error}".removesuffix(": ")) from error


@contextmanager
def containing_exits(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """While this is entered, `sys.exit` in a task that a step has started fails only that task."""
    before: Any = loop.get_task_factory()

    def make_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        if current_step.get() is not None and asyncio.iscoroutine(coroutine):
            coroutine = _NoExit(coroutine)
        if before:
            return before(loop, coroutine, **options)
        return asyncio.Task(coroutine, loop=loop, **options)

    loop.set_task_factory(make_task)
    try:
        yield
    finally:
        if loop.get_task_factory() is make_task:
            loop.set_task_factory(before)
