"""Run a step in a test as a worker would, with no Redis."""

import asyncio
import copy
import json
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from durable_pools.runtime.protocol import Manifest
from durable_pools.runtime.runner.app import App
from durable_pools.runtime.runner.runner import Runner
from durable_pools.runtime.spawn import brief_of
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
    app = App([worker], brief_of(Settings(steps=[name])))
    ids = {"runId": run_id, "seq": 0, "stepId": f"{run_id}:0"}
    task = dumps({**ids, "name": name, "attempt": attempt, "context": context, "input": input})
    recorder = _Recorder(task, app.manifest["timeouts"].get(name))
    recorder.runner = Runner(app, recorder)
    if draining:
        recorder.runner.drain()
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

    def ready(self, manifest: Manifest) -> None:
        self.runner.start([(0, self._task)])
        if self._timeout is not None:
            error = timeout_failure(self._timeout)
            self._timer = asyncio.get_running_loop().call_later(
                self._timeout, self._end, None, error
            )

    def finished(self, ticket: int, kind: str, payload: bytes, ok: bool) -> None:
        result = json.loads(payload)
        self._end(result.get("output"), result.get("error"))

    def rejected(self, ticket: int, reason: str) -> None:
        self._end(None, worker_failure(reason, retryable=False))

    def event(self, ticket: int, event: bytes) -> None:
        self.outcome.events.append(json.loads(event))

    def progress(self, ticket: int, value: bytes) -> None:
        self.outcome.progress.append(json.loads(value))

    def refused(self, reason: str, exit_code: int) -> None:
        raise AssertionError("only a runner process reports this")

    def step_event(self, event: bytes) -> None:
        raise AssertionError("only a workflow turn reports this")

    def _end(self, output: Any, error: Json | None) -> None:
        if not self._ended:
            self._ended = True
            self.outcome = replace(self.outcome, output=output, error=error)
            if self._timer:
                self._timer.cancel()
            self.runner.close()
