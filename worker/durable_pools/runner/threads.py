"""The threads on which `def` steps run."""

import asyncio
import concurrent.futures.thread
import contextvars
import ctypes
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")

# At its exit, a child that was forked from a pool's thread tries to join that thread, which is
# itself, and so exits with 1. Python fixes this in the same way from 3.12.7.
os.register_at_fork(after_in_child=concurrent.futures.thread._threads_queues.clear)  # type: ignore[attr-defined]


class Threads(ThreadPoolExecutor):
    """As many threads as there are steps to run: the supervisor decides how many that is."""

    def __init__(self) -> None:
        super().__init__(max_workers=100_000, thread_name_prefix="step")

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        def call() -> T:
            try:
                return fn(*args, **kwargs)
            except StopIteration as error:  # an asyncio future cannot carry it, and would hang
                raise RuntimeError("the step raised StopIteration") from error

        return super().submit(contextvars.copy_context().run, call)


class ThreadInterrupter:
    """Raises CancelledError in one call on another thread, and never in that thread's next.

    Python raises it between two bytecodes, so a call that waits inside C ends only after that wait.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread: int | None = None

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        try:
            self._thread = threading.get_ident()
            return function(*arguments)
        finally:
            self._thread = None
            self._wait_for_any_interruption()

    def interrupt(self) -> None:
        if self._lock.acquire(blocking=False):  # a signal's handler may have interrupted this one
            try:
                if (thread := self._thread) is not None:
                    error = ctypes.py_object(asyncio.CancelledError)
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), error)
            finally:
                self._lock.release()

    def frames(self) -> list[FrameType]:
        """Of the call, outermost first. There are none once it has ended."""
        frames = []
        frame = sys._current_frames().get(self._thread or 0)
        while frame is not None and frame.f_code is not ThreadInterrupter.call.__code__:
            frames.append(frame)
            frame = frame.f_back
        return frames[::-1] if frame else []

    def _wait_for_any_interruption(self) -> None:
        """One that is on its way is raised here, where it still belongs to the call."""
        with self._lock:
            pass
