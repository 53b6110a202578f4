"""An event loop on virtual time, in which processes can be frozen and killed."""

import asyncio
import gc
import time
from collections import deque
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from heapq import heappop, heappush
from itertools import count

EPOCH = 1_800_000_000
_BOOTED = 1000.0  # the monotonic clock at the start
_MAX_CALLBACKS_AT_ONE_TIME = 200_000


class Process:
    """Each callback belongs to the process in whose context it was scheduled."""

    def __init__(self, skew=0):
        self.skew = skew  # how far its wall clock is ahead
        self.is_running = self.is_alive = True
        self.held_up = []
        self.context = copy_context()
        self.context.run(_process.set, self)
        asyncio.get_running_loop().processes.append(self)

    def spawn(self, coroutine):
        return asyncio.Task(coroutine, context=self.context.copy())

    def freeze(self):
        self.is_running = False

    def thaw(self):
        if self.is_alive:
            self.is_running = True
            asyncio.get_running_loop().ready.extend(self.held_up)
            self.held_up.clear()

    def kill(self):
        """None of its code runs again, not even a `finally`."""
        self.is_running = self.is_alive = False


_process = ContextVar("process", default=None)


class _Handle:
    __slots__ = ("arguments", "callback", "context")

    def __init__(self, callback, arguments, context):
        self.callback, self.arguments = callback, arguments
        self.context = copy_context() if context is None else context

    def cancel(self):
        self.callback = None


class Loop(asyncio.AbstractEventLoop):
    def __init__(self):
        self.now = 0.0  # seconds since the start
        self.ready = deque()
        self.processes = []
        self.errors = []  # what callbacks and forgotten tasks have raised
        self._timers = []
        self._order = count()

    def time(self):
        return _BOOTED + self.now

    def call_soon(self, callback, *arguments, context=None):
        self.ready.append(handle := _Handle(callback, arguments, context))
        return handle

    def call_later(self, delay, callback, *arguments, context=None):
        handle = _Handle(callback, arguments, context)
        # As in uvloop, a timer takes a millisecond at least, so polling cannot stop the clock.
        heappush(self._timers, (self.now + max(delay, 0.001), next(self._order), handle))
        return handle

    def call_at(self, when, callback, *arguments, context=None):
        return self.call_later(when - self.time(), callback, *arguments, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        return asyncio.Task(coroutine, loop=self, **options)

    def call_exception_handler(self, context):
        self.errors.append(context.get("exception") or RuntimeError(context["message"]))

    def get_debug(self):
        return False

    def get_task_factory(self):
        return None

    def set_task_factory(self, factory):
        """A runner sets one for its own process, but this loop is every process's."""

    def is_closed(self):
        return False

    def run_until(self, is_done):
        ready, timers = self.ready, self._timers
        while not is_done():
            for _ in range(_MAX_CALLBACKS_AT_ONE_TIME):
                if not ready:
                    break
                handle = ready.popleft()
                if handle.callback is None:
                    continue
                process = handle.context.get(_process)
                if process is not None and not process.is_running:
                    process.held_up.append(handle)
                    continue
                try:
                    handle.context.run(handle.callback, *handle.arguments)
                except Exception as error:
                    self.errors.append(error)
            else:
                self.errors.append(RuntimeError("something runs for ever without waiting"))
                return
            if not timers:
                return
            self.now, _, handle = heappop(timers)
            ready.append(handle)

    def end_all_tasks(self):
        """Otherwise the collector would close their coroutines, in the middle of a later run."""
        while tasks := asyncio.all_tasks(self):
            for process in self.processes:
                process.is_alive = True
                process.thaw()
            for task in tasks:
                task.cancel()
            self.run_until(lambda until=self.now + 0.1: self.now > until)


@contextmanager
def virtual_time():
    """Gives a running loop, whose time is also what the module `time` tells."""
    loop = Loop()

    def wall_clock():
        process = _process.get()
        return EPOCH + loop.now + (process.skew if process else 0)

    real = time.monotonic, time.time, time.time_ns
    time.monotonic, time.time, time.time_ns = loop.time, wall_clock, lambda: int(wall_clock() * 1e9)
    asyncio._set_running_loop(loop)
    gc.disable()  # a killed process's tasks are garbage, but must not be closed yet
    try:
        yield loop
    finally:
        loop.end_all_tasks()
        gc.enable()
        asyncio._set_running_loop(None)
        time.monotonic, time.time, time.time_ns = real
