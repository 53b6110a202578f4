"""Run a step in a test as a worker would, with no Redis."""

import asyncio
import copy
import json
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from durable_pools.launch.spawn import runner_options
from durable_pools.runner.app import App
from durable_pools.runner.messages import (
    Close,
    Drain,
    Event,
    Finished,
    Progress,
    Ready,
    Rejected,
    Report,
    Start,
)
from durable_pools.runner.runner import Runner
from durable_pools.settings import Settings
from durable_pools.wire.messages import Json, timeout_failure, worker_failure
from durable_pools.wire.payloads import dumps
from durable_pools.worker import Worker

__all__ = ["StepOutcome", "arun_step", "run_step"]

_FROM_LIFESPAN: Any = object()


@dataclass(frozen=True)
class StepOutcome:
    """What the engine would receive. `output` has been through JSON."""

    output: Any = None
    error: Json | None = None
    events: list[Json] = field(default_factory=list)
    progress: list[Any] = field(default_factory=list)

    @property
    def status(self) -> str:
        return "completed" if self.error is None else "failed"

    @property
    def retryable(self) -> bool:
        return self.error is not None and self.error.get("retryable") is not False


def run_step(worker: Worker, name: str, input: Any = None, **options: Any) -> StepOutcome:  # noqa: A002
    """`arun_step`, for a test that is not async."""
    return asyncio.run(arun_step(worker, name, input, **options))


async def arun_step(
    worker: Worker,
    name: str,
    input: Any = None,  # noqa: A002
    *,
    state: Any = _FROM_LIFESPAN,
    context: Json | None = None,
    attempt: int = 1,
    run_id: str = "test-run",
    draining: bool = False,
) -> StepOutcome:
    """Run one step, with its types checked and its timeout applied.

    The worker's lifespan is entered for the step, unless `state` is given to stand in for it.
    """
    if state is not _FROM_LIFESPAN:
        worker = copy.copy(worker)
        worker.lifespan = lambda: nullcontext(state)
    app = App([worker], runner_options(Settings(steps=[name])))
    ids = {"runId": run_id, "seq": 0, "stepId": f"{run_id}:0"}
    task = dumps({**ids, "name": name, "attempt": attempt, "context": context, "input": input})
    recorder = _Recorder(task, app.manifest.timeouts.get(name))
    recorder.runner = Runner(app, recorder.hear)
    if draining:
        recorder.runner.handle(Drain())
    await recorder.runner.serve()
    return recorder.outcome


class _Recorder:
    """Plays the supervisor for one job."""

    runner: Runner

    def __init__(self, task: bytes, timeout: float | None) -> None:
        self._task = task
        self._timeout = timeout
        self._timer: asyncio.TimerHandle | None = None
        self._ended = False
        self.outcome = StepOutcome()

    def hear(self, report: Report) -> None:
        match report:
            case Ready():
                self.runner.handle(Start([(0, self._task)]))
                if self._timeout is not None:
                    error = timeout_failure(self._timeout)
                    loop = asyncio.get_running_loop()
                    self._timer = loop.call_later(self._timeout, self._end, None, error)
            case Finished():
                result = json.loads(report.payload)
                self.outcome.events[:] = result.get("events", ())
                self._end(result.get("output"), result.get("error"))
            case Rejected():
                self._end(None, worker_failure(report.reason, retryable=False))
            case Event():
                self.outcome.events.append(json.loads(report.event))
            case Progress():
                self.outcome.progress.append(json.loads(report.value))

    def _end(self, output: Any, error: Json | None) -> None:
        if not self._ended:
            self._ended = True
            self.outcome = replace(self.outcome, output=output, error=error)
            if self._timer:
                self._timer.cancel()
            self.runner.handle(Close())
