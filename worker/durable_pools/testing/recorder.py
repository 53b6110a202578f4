"""Holds a test's runner, and records what it reports of each start."""

import asyncio
import json
import math
import time
from dataclasses import dataclass, field, replace
from itertools import count

from durable_pools.errors import FatalError
from durable_pools.runner.app import App
from durable_pools.runner.messages import (
    BadTask,
    Charge,
    Close,
    Deferred,
    Event,
    Finished,
    HandedOver,
    Progress,
    Ready,
    Report,
    Save,
    Split,
)
from durable_pools.runner.runner import Runner
from durable_pools.testing.outcome import StepOutcome
from durable_pools.testing.saves import Killed, Saves
from durable_pools.values.problems import InvalidValue

Ending = Finished | Deferred | HandedOver | BadTask | Split


@dataclass(kw_only=True)
class Recording:
    """Of one start of one job."""

    ending: asyncio.Future[Ending | None]  # None if it has timed out
    so_far: StepOutcome = field(default_factory=StepOutcome)
    saves: Saves
    deadline: float = math.inf  # by the monotonic clock
    is_drained: bool = False
    is_killed: bool = False


class Recorder:
    def __init__(self, app: App, *, is_draining: bool) -> None:
        self.runner = Runner(app, self._on_report, self._raised)
        self.runner.shared.draining = self.is_draining = is_draining
        self.tickets = count()
        self._recordings: dict[int, Recording] = {}
        self._ready = asyncio.Event()

    async def open(self) -> None:
        """Returns once the lifespan has been entered, or raises what stopped that."""
        self._serving = asyncio.create_task(self.runner.serve())
        self._serving.add_done_callback(lambda _: self._ready.set())
        await self._ready.wait()
        if self._serving.done():
            await self._serving

    async def close(self) -> None:
        self.runner.handle(Close())
        await self._serving

    def record(self, ticket: int, timeout: float | None, saves: Saves) -> Recording:
        loop = asyncio.get_running_loop()
        recording = self._recordings[ticket] = Recording(ending=loop.create_future(), saves=saves)
        if timeout:
            recording.deadline = time.monotonic() + timeout
            timer = loop.call_later(timeout, self._end, ticket, None)
            recording.ending.add_done_callback(lambda _: timer.cancel())
        return recording

    def _raised(self, ticket: int, error: BaseException) -> None:
        if isinstance(error, InvalidValue):  # a test is no log, and should see the whole path
            error = FatalError(error.in_full, error.code, error.details)
        if recording := self._recordings.get(ticket):
            recording.so_far = replace(recording.so_far, exception=error)

    def _on_report(self, report: Report) -> None:
        match report:
            case Ready():
                self._ready.set()
            case Finished(ticket) | BadTask(ticket) | Deferred(_, Finished(ticket)):
                self._end(ticket, report)
            case HandedOver(ticket):
                self._end(ticket, report)
            case Save(ticket, checkpoint) if recording := self._recordings.get(ticket):
                self._save(recording, checkpoint)
            case Split(tickets):
                for ticket in tickets:
                    self._end(ticket, report)
            case Event(ticket, event) if recording := self._recordings.get(ticket):
                recording.so_far.events.append(json.loads(event))
            case Progress(ticket, value) if recording := self._recordings.get(ticket):
                recording.so_far.progress.append(json.loads(value))
            case Charge(ticket, limit, amount) if recording := self._recordings.get(ticket):
                charges = recording.so_far.charges
                charges[limit] = charges.get(limit, 0) + amount

    def _save(self, recording: Recording, checkpoint: bytes) -> None:
        """It is called from inside `ctx.save`."""
        saves = recording.saves
        if not recording.is_killed:
            saves.count += 1
            recording.is_killed = saves.count == saves.kill_at
        if recording.is_killed:
            raise Killed(f"the test has killed the step at save {saves.kill_at}")
        saves.stored.append(checkpoint)
        saves.latest = checkpoint
        if saves.count == saves.drain_at:
            for each in list(self._recordings.values()):  # all of them see the drain
                each.is_drained = True
            self.runner.shared.draining = True

    def _end(self, ticket: int, ending: Ending | None) -> None:
        recording = self._recordings.pop(ticket, None)
        if recording and recording.is_drained:
            others = any(each.is_drained for each in self._recordings.values())
            self.runner.shared.draining = self.is_draining or others
        if recording and not recording.ending.cancelled():
            # A step that blocks the loop ends before its timer can run.
            recording.ending.set_result(ending if time.monotonic() < recording.deadline else None)
