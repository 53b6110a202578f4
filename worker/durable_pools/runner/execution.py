"""One run of one job in a runner: its events, its threads and its cancellation."""

import asyncio
import contextvars
import logging
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from durable_pools.logs import about
from durable_pools.runner.checkpoints import Checkpoint
from durable_pools.runner.failures import left_out, places_of
from durable_pools.runner.messages import Charge, Event, InnerStep, Progress, Report, Save
from durable_pools.runner.threads import ThreadInterrupter, Threads
from durable_pools.values.writing import encode
from durable_pools.wire.messages import Head, Json, now_ms
from durable_pools.wire.payloads import PayloadBounds, dumps

log = logging.getLogger(__name__)
step_log = logging.getLogger("durable_pools.step")  # for what a step itself says
T = TypeVar("T")

# A result carries its step's events, and the engine stores them all.
_MAX_KEPT_EVENTS = 1000
_MAX_KEPT_BYTES = 2**20
# So that one talkative step cannot use up the worker's allowance of live events.
_LIVE_EVENTS_A_SECOND = 50
_EVENT_BOUNDS = PayloadBounds(max_bytes=2**16, max_depth=64)
_LOG_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warn": logging.WARNING}
_MAX_LINE_CHARACTERS = 2**14  # printed text is logged at this length even if its line has not ended


class Interruptible(Protocol):
    def cancel(self) -> object: ...


@dataclass
class Shared:
    """What all executions in one runner share."""

    report: Callable[[Report], None]
    bounds: PayloadBounds
    threads: Threads = field(default_factory=Threads)
    draining: bool = False
    on_threads: set["Execution"] = field(default_factory=set)  # only those that have a timeout
    # The context variables as the lifespan left them. Each step starts with a copy.
    variables: contextvars.Context = field(default_factory=contextvars.Context)


class Execution:
    # These defaults are on the class for speed, since most steps change none of them.
    head: Head  # once the task has been read
    task: "asyncio.Task[None]"
    batch = 0  # the first ticket of the message that started it
    cancelled = False
    deadline = math.inf  # by the monotonic clock, while the handler runs
    interruptible: Interruptible | None = None  # what a cancellation should interrupt
    checkpoint: Checkpoint | None = None
    turn_error: BaseException | None = None  # what a workflow raised, if its decision is to fail
    _events_bytes = _dropped = _live_second = _live_count = 0
    unfinished_line = ""  # of what it has printed

    def __init__(self, ticket: int, data: bytes, shared: Shared) -> None:
        self.ticket = ticket
        self.data = data  # the job's, as the store has it
        self.events: list[bytes] = []
        self.shared = shared

    @property
    def tickets(self) -> list[int]:
        """Of the steps that its log is about."""
        return [self.ticket]

    @property
    def draining(self) -> bool:
        return self.shared.draining

    @property
    def saved(self) -> Any:
        return self.checkpoint and self.checkpoint.value

    def save(self, value: Any) -> None:
        checkpoint = self.checkpoint = self.checkpoint or Checkpoint(self.data, self.shared.bounds)
        stored = checkpoint.as_stored(value)
        self.shared.report(Save(self.ticket, stored))
        checkpoint.stored = stored

    def cancel(self) -> None:
        already, self.cancelled = self.cancelled, True
        if self.interruptible is not None and not already:
            self.interruptible.cancel()

    async def interruptibly(self, work: Awaitable[T]) -> T:
        self.interruptible = asyncio.current_task()
        try:
            return await work
        finally:
            self.interruptible = None

    async def on_thread(self, function: Callable[..., Any], *arguments: Any) -> Any:
        timer = None
        if self.deadline < math.inf:
            seconds = self.deadline - time.monotonic()
            timer = asyncio.get_running_loop().call_later(seconds, self._log_where_it_is)
            self._interrupter = ThreadInterrupter()
            self.shared.on_threads.add(self)
            function, arguments = self._interrupter.call, (function, *arguments)

        def call() -> tuple[Any, BaseException | None]:
            try:
                return function(*arguments), None
            except BaseException as error:  # a future would mishandle some, such as GeneratorExit
                return None, error

        try:
            output, error = await asyncio.wrap_future(self.shared.threads.submit(call))
        finally:
            self.shared.on_threads.discard(self)
            if timer:
                timer.cancel()
        if error is not None:
            raise error
        return output

    def _log_where_it_is(self) -> None:
        """A thread that waits inside C is stopped with its runner, which leaves no traceback."""
        if places := places_of(self._interrupter.frames()):
            step_log.warning("at its timeout, the step is here:\n%s", places)

    def interrupt_thread(self) -> None:
        self._interrupter.interrupt()

    def print(self, text: str) -> None:
        lines, _, self.unfinished_line = (self.unfinished_line + text).rpartition("\n")
        if lines:
            step_log.info("%s", lines, extra=about(self.head))
        if len(self.unfinished_line) >= _MAX_LINE_CHARACTERS:
            self.flush_prints()

    def flush_prints(self) -> None:
        self.print("\n" if self.unfinished_line else "")

    def record(self, event: Json) -> None:
        self.log(event)
        self.keep(event)

    def log(self, event: Json) -> None:
        level = _LOG_LEVELS.get(event["level"], logging.ERROR)
        data = {"data": event["data"]} if "data" in event else {}
        step_log.log(level, "%s", event["message"], extra={**about(self.head), **data})

    def keep(self, event: Json) -> None:
        """Show an event live, and keep it for the result."""
        try:
            data = encode(event, _EVENT_BOUNDS)
        except Exception as error:  # a log line is not worth failing the step for
            note = left_out("the event", error)
            message = str(event["message"])[:4096]
            data = dumps(
                {"at": event["at"], "level": event["level"], "message": message, "data": note}
            )
        if (second := int(time.monotonic())) != self._live_second:
            self._live_second, self._live_count = second, 0
        self._live_count += 1
        if self._live_count <= _LIVE_EVENTS_A_SECOND:
            self.shared.report(Event(self.ticket, data))
        self._events_bytes += len(data)
        if len(self.events) < _MAX_KEPT_EVENTS and self._events_bytes <= _MAX_KEPT_BYTES:
            self.events.append(data)
        else:
            self._dropped += 1

    def report_progress(self, value: Any) -> None:
        try:
            self.shared.report(Progress(self.ticket, encode(value, _EVENT_BOUNDS)))
        except Exception:
            log.warning("progress was not sent: it has no exact JSON, or is over 64 KiB")

    def charge(self, limit: str, amount: int) -> None:
        self.shared.report(Charge(self.ticket, limit, amount))

    def report_inner_step(self, event: Json) -> None:
        self.shared.report(InnerStep(encode(event, self.shared.bounds)))

    def with_events(self, result: bytes) -> bytes:
        events = [*self.events]
        if self._dropped:
            message = f"{self._dropped} more events were left out of this result"
            events.append(dumps({"at": now_ms(), "level": "warn", "message": message}))
        return b'%b,"events":[%b]}' % (result[:-1], b",".join(events))
