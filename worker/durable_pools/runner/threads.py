"""The threads on which `def` steps run."""

import contextvars
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class Threads(ThreadPoolExecutor):
    """As many threads as there are steps to run: the supervisor is what limits those."""

    def __init__(self) -> None:
        super().__init__(max_workers=100_000, thread_name_prefix="step")

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        def call() -> T:
            try:
                return fn(*args, **kwargs)
            except StopIteration as error:  # an asyncio future cannot carry it, and would hang
                raise RuntimeError("the step raised StopIteration") from error

        return super().submit(contextvars.copy_context().run, call)
