"""One run of one job in a runner: its events, its threads and its cancellation."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from durable_pools.logs import about
from durable_pools.runner.messages import Charge, Event, InnerStep, Progress, Report
from durable_pools.runner.threads import Threads
from durable_pools.wire.messages import Head, Json, now_ms
from durable_pools.wire.payloads import Limits, PayloadError, dumps, encode

log = logging.getLogger(__name__)
step_log = logging.getLogger("durable_pools.step")  # for what a step itself says
T = TypeVar("T")

# A result carries its step's events, and the engine stores them all.
_KEPT_EVENTS = 1000
_KEPT_BYTES = 2**20
# So that one talkative step cannot use up the worker's allowance of live events.
_LIVE_EVENTS_A_SECOND = 50
_EVENT_LIMITS = Limits(max_bytes=2**16, max_depth=64)
_LOG_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warn": logging.WARNING}
_LONGEST_LINE = 2**14  # printed text is logged at this length even if its line has not ended


class Interruptible(Protocol):
    def cancel(self) -> object: ...


@dataclass
class Host:
    """What the executions in one runner share."""

    report: Callable[[Report], None]
    limits: Limits
    threads: Threads = field(default_factory=Threads)
    draining: bool = False


class Execution:
    # Most steps change none of these, and so pay nothing to set them.
    head: Head  # once the task has been read
    task: "asyncio.Task[None]"
    cancelled = False
    deadline = math.inf  # by the monotonic clock, while the handler runs
    interruptible: Interruptible | None = None  # what a cancellation should interrupt
    _events_bytes = _dropped = _live_second = _live_count = 0
    unfinished_line = ""  # of what it has printed

    def __init__(self, ticket: int, host: Host) -> None:
        self.ticket = ticket
        self.events: list[bytes] = []
        self.host = host

    @property
    def draining(self) -> bool:
        return self.host.draining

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
        def call() -> tuple[Any, BaseException | None]:
            try:
                return function(*arguments), None
            except BaseException as error:  # a future would mishandle some, such as GeneratorExit
                return None, error

        output, error = await asyncio.wrap_future(self.host.threads.submit(call))
        if error is not None:
            raise error
        return output

    def print(self, text: str) -> None:
        lines, _, self.unfinished_line = (self.unfinished_line + text).rpartition("\n")
        if lines:
            step_log.info("%s", lines, extra=about(self.head))
        if len(self.unfinished_line) >= _LONGEST_LINE:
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
            data = encode(event, _EVENT_LIMITS)
        except PayloadError:  # a log line is not worth failing the step for
            note = "(left out: not JSON, or over 64 KiB)"
            message = str(event["message"])[:4096]
            data = dumps(
                {"at": event["at"], "level": event["level"], "message": message, "data": note}
            )
        if (second := int(time.monotonic())) != self._live_second:
            self._live_second, self._live_count = second, 0
        self._live_count += 1
        if self._live_count <= _LIVE_EVENTS_A_SECOND:
            self.host.report(Event(self.ticket, data))
        self._events_bytes += len(data)
        if len(self.events) < _KEPT_EVENTS and self._events_bytes <= _KEPT_BYTES:
            self.events.append(data)
        else:
            self._dropped += 1

    def report_progress(self, value: Any) -> None:
        try:
            self.host.report(Progress(self.ticket, encode(value, _EVENT_LIMITS)))
        except PayloadError:
            log.warning("progress was not sent: it is not JSON, or is over 64 KiB")

    def charge(self, limit: str, amount: int) -> None:
        self.host.report(Charge(self.ticket, limit, amount))

    def report_inner_step(self, event: Json) -> None:
        self.host.report(InnerStep(encode(event, self.host.limits)))

    def with_events(self, result: bytes) -> bytes:
        events = [*self.events]
        if self._dropped:
            message = f"{self._dropped} more events were left out of this result"
            events.append(dumps({"at": now_ms(), "level": "warn", "message": message}))
        return b'%b,"events":[%b]}' % (result[:-1], b",".join(events))
