"""Runs a worker's steps inside one lifespan."""

import asyncio
import copy
import json
import os
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from itertools import count
from typing import Any, Self

from durable_pools.concurrency import Adaptive, resolve
from durable_pools.errors import HandlerMissing, RetryAfter
from durable_pools.launch.spawn import runner_options
from durable_pools.runner import loops
from durable_pools.runner.app import App
from durable_pools.runner.messages import Drain
from durable_pools.settings import SETTINGS, Settings
from durable_pools.steps import Step
from durable_pools.testing.limits import SimulatedLimits
from durable_pools.testing.outcome import StepOutcome
from durable_pools.testing.recorder import Recorder
from durable_pools.wire.fairness import key_of, start_order
from durable_pools.wire.limits import MIN_RETRY_AFTER, retry_after_exceeded
from durable_pools.wire.messages import Json
from durable_pools.wire.payloads import dumps
from durable_pools.worker import Worker

_FROM_LIFESPAN: Any = object()


class Harness:
    """Enters the worker's lifespan once, for any number of steps. `state` stands in for it.

    With `with`, call `run` and `run_many`. With `async with`, call `arun` and `arun_many`, which
    use the test's own loop. `settings` are those of `durable-pools run`.
    """

    def __init__(
        self,
        worker: Worker,
        *,
        state: Any = _FROM_LIFESPAN,
        draining: bool = False,
        **settings: Any,
    ) -> None:
        if state is not _FROM_LIFESPAN:
            worker = copy.copy(worker)
            worker.lifespan = lambda: nullcontext(state)
        self._worker = worker
        self._settings = Settings(**{"event_loop": _event_loop_setting(), **settings})
        self._draining = draining

    async def __aenter__(self) -> Self:
        self._recorder = Recorder(App([self._worker], runner_options(self._settings)))
        if self._draining:
            self._recorder.runner.handle(Drain())
        await self._recorder.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._recorder.close()

    def __enter__(self) -> Self:
        self._loop = asyncio.Runner(loop_factory=loops.loop_factory(self._settings.event_loop))
        try:
            return self._loop.run(self.__aenter__())
        except BaseException:
            self._loop.close()
            raise

    def __exit__(self, *_: object) -> None:
        with self._loop:
            self._loop.run(self.__aexit__())

    def run(self, name: str, input: Any = None, **options: Any) -> StepOutcome:  # noqa: A002
        return self._loop.run(self.arun(name, input, **options))

    def run_many(self, name: str, inputs: Iterable[Any]) -> list[StepOutcome]:
        return self._loop.run(self.arun_many(name, inputs))

    async def arun(
        self,
        name: str,
        input: Any = None,  # noqa: A002
        *,
        context: Json | None = None,
        attempt: int = 1,
        run_id: str = "test-run",
    ) -> StepOutcome:
        """Run one step once, with its middleware, its types checked and its timeout applied."""
        task = _task(name, input, run_id, attempt=attempt, context=context)
        (outcome,) = await self._recorder.run([task], self._step(name).timeout)
        return outcome

    async def arun_many(self, name: str, inputs: Iterable[Any]) -> list[StepOutcome]:
        """Work through a backlog as one worker would, and return the outcomes in its order.

        Steps start in their fair order, in batches, and as their limits allow. One that raises
        RetryAfter runs again. Those waits are simulated, and show in each outcome's `started_at`.
        """
        step = self._step(name)
        tasks = [_task(name, value, f"test-run-{n}") for n, value in enumerate(inputs)]
        keys = [key_of(json.loads(task)["input"], step.fair_by) for task in tasks]
        queue = start_order(keys) if step.fair_by else list(range(len(tasks)))
        limits, starts = SimulatedLimits(step.limits), count()
        outcomes: dict[int, StepOutcome] = {}
        due: dict[int, float] = {}  # for the steps that have been put off
        first_put_off: dict[int, float] = {}
        while queue:
            limits.now = max(limits.now, min(due.get(n, 0) for n in queue))
            ready = [n for n in queue if due.get(n, 0) <= limits.now][: self._slots(step)]
            started, now = ready[: limits.start(len(ready))], limits.now
            ended = await self._recorder.run([tasks[n] for n in started], step.timeout)
            for n, outcome in zip(started, ended, strict=True):
                limits.charge(outcome.charges)
                if (seconds := outcome.retry_after) is not None:
                    due[n] = now + max(seconds, MIN_RETRY_AFTER)
                    if due[n] - first_put_off.setdefault(n, now) <= self._settings.max_retry_after:
                        continue
                    error = retry_after_exceeded(str(RetryAfter(seconds)))
                    outcome = replace(outcome, retry_after=None, error=error)
                queue.remove(n)
                outcomes[n] = replace(outcome, started_at=now, start_order=next(starts))
            limits.pause(max((due.get(n, 0) for n in started if n not in outcomes), default=0))
        return [outcomes[n] for n in range(len(tasks))]

    def _step(self, name: str) -> Step:
        if name not in (steps := self._worker.steps):
            raise HandlerMissing(f"the app has no step {name}; it has {', '.join(sorted(steps))}")
        return steps[name]

    def _slots(self, step: Step) -> int:
        chosen = self._settings.concurrency
        concurrency = self._worker.concurrency if chosen is None else resolve(chosen)
        slots = concurrency.max if isinstance(concurrency, Adaptive) else concurrency
        return slots * (step.batching.max_size if step.batching else 1)


def run_step(worker: Worker, name: str, input: Any = None, **options: Any) -> StepOutcome:  # noqa: A002
    """`arun_step` for a test that is not async, on the loop that a worker would choose."""
    event_loop = Settings(event_loop=options.pop("event_loop", _event_loop_setting())).event_loop
    return loops.run(lambda: arun_step(worker, name, input, **options), event_loop)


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
    """Run one step in a Harness of its own."""
    async with Harness(worker, state=state, draining=draining, steps=[name]) as harness:
        return await harness.arun(name, input, context=context, attempt=attempt, run_id=run_id)


def _event_loop_setting() -> str:
    setting = SETTINGS["event_loop"]
    return str(setting.kind.parse(os.getenv(setting.variable) or setting.default))


def _task(name: str, value: Any, run_id: str, **fields: Any) -> bytes:
    ids = {"runId": run_id, "seq": 0, "stepId": f"{run_id}:0"}
    return dumps({**ids, "name": name, "attempt": 1, "input": value, **fields})
