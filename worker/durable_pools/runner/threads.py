"""The threads on which `def` steps run."""

import concurrent.futures.thread
import contextvars
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

# At its exit, a child that was forked from a pool's thread tries to join that thread, which is
# itself, and so exits with 1. Python mends this in the same way from 3.12.7.
os.register_at_fork(after_in_child=concurrent.futures.thread._threads_queues.clear)  # type: ignore[attr-defined]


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
