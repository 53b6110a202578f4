"""One run of one job in a runner: its events, its threads and its cancellation."""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from durable_pools.runtime.protocol import Reports
from durable_pools.wire.messages import Json, now_ms
from durable_pools.wire.payloads import Limits, PayloadError, dumps, encode

log = logging.getLogger(__name__)
T = TypeVar("T")

# A result carries its step's events, and the engine stores them all.
MAX_EVENTS = 1000
MAX_EVENTS_BYTES = 2**20
_EVENT_LIMITS = Limits(max_bytes=2**16, max_depth=64)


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


@dataclass
class Host:
    """What the executions in one runner share."""

    reports: Reports
    limits: Limits
    threads: Threads = field(default_factory=Threads)
    draining: bool = False


class Execution:
    def __init__(self, ticket: int, host: Host) -> None:
        self.ticket = ticket
        self.cancelled = False
        self._host = host
        self._interruptible: asyncio.Task[Any] | None = None
        self._events: list[bytes] = []
        self._events_bytes = 0
        self._dropped = 0

    @property
    def draining(self) -> bool:
        return self._host.draining

    def cancel(self) -> None:
        already, self.cancelled = self.cancelled, True
        if self._interruptible is not None and not already:
            self._interruptible.cancel()

    async def interruptibly(self, work: Coroutine[Any, Any, T]) -> T:
        self._interruptible = asyncio.current_task()
        try:
            return await work
        finally:
            self._interruptible = None

    def on_thread(self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        return asyncio.wrap_future(self._host.threads.submit(function, *arguments))

    def record(self, event: Json) -> None:
        try:
            data = encode(event, _EVENT_LIMITS)
        except PayloadError:  # a log line is not worth failing the step for
            note = "(left out: not JSON, or over 64 KiB)"
            message = str(event["message"])[:4096]
            data = dumps(
                {"at": event["at"], "level": event["level"], "message": message, "data": note}
            )
        self._host.reports.event(self.ticket, data)
        self._events_bytes += len(data)
        if len(self._events) < MAX_EVENTS and self._events_bytes <= MAX_EVENTS_BYTES:
            self._events.append(data)
        else:
            self._dropped += 1

    def report_progress(self, value: Any) -> None:
        try:
            self._host.reports.progress(self.ticket, encode(value, _EVENT_LIMITS))
        except PayloadError:
            log.warning("progress was not sent: it is not JSON, or is over 64 KiB")

    def report_inner_step(self, event: Json) -> None:
        self._host.reports.step_event(encode(event, self._host.limits))

    def with_events(self, result: bytes) -> bytes:
        events = self._events
        if self._dropped:
            message = f"{self._dropped} more events were left out of this result"
            events = [*events, dumps({"at": now_ms(), "level": "warn", "message": message})]
        return b'%b,"events":[%b]}' % (result[:-1], b",".join(events)) if events else result
