"""Runs a worker's steps inside one lifespan."""

import asyncio
import copy
import json
import os
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from decimal import Decimal
from typing import Any, Self

from durable_pools.concurrency import Adaptive, resolve
from durable_pools.errors import HandlerMissing
from durable_pools.launch.spawn import runner_options
from durable_pools.runner import loops
from durable_pools.runner.app import App
from durable_pools.runner.sdk import is_sdk_worker
from durable_pools.settings import SETTINGS, Settings
from durable_pools.steps import Step
from durable_pools.testing.local_pool import LocalPool
from durable_pools.testing.outcome import StepOutcome
from durable_pools.testing.recorder import Recorder
from durable_pools.testing.records import task_of
from durable_pools.testing.saves import Saves
from durable_pools.values.writing import encode
from durable_pools.wire.failures import FailureRecord
from durable_pools.wire.messages import ABSENT, Json
from durable_pools.wire.payloads import PayloadBounds, PayloadError, dumps
from durable_pools.worker import Worker

_FROM_LIFESPAN: Any = object()
_Task = tuple[bytes, Saves]
_LARGEST = PayloadBounds(max_bytes=2**30, max_depth=1000)


class Harness:
    """Enters the worker's lifespan once, for any number of steps. `state` stands in for it.

    With `with`, call `run`, `run_many` and `replay`. With `async with`, call `arun`, `arun_many`
    and `areplay`, which use the test's own loop. `settings` are those of `durable-pools run`.
    """

    def __init__(
        self,
        worker: Worker,
        *,
        state: Any = _FROM_LIFESPAN,
        draining: bool = False,
        **settings: Any,
    ) -> None:
        if is_sdk_worker(worker):
            raise TypeError(
                "a Harness takes a Worker of durable_pools, and this is one of durable_worker: "
                "to run one of its failures again, use `durable-pools replay APP RECORD`"
            )
        if state is not _FROM_LIFESPAN:
            worker = copy.copy(worker)
            worker.lifespan = lambda: nullcontext(state)
        self._worker = worker
        self._settings = Settings(**{"event_loop": _event_loop_setting(), **settings})
        self._draining = draining
        self._joining: dict[str, tuple[list[_Task], asyncio.Task[list[StepOutcome]]]] = {}
        self._unfinished: set[asyncio.Task[list[StepOutcome]]] = set()

    async def __aenter__(self) -> Self:
        app = App([self._worker], runner_options(self._settings))
        self._recorder = Recorder(app, is_draining=self._draining)
        await self._recorder.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        for each in self._unfinished:
            each.cancel()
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

    def run(self, name: str, input: Any = ABSENT, **options: Any) -> StepOutcome:  # noqa: A002
        return self._loop.run(self.arun(name, input, **options))

    def replay(self, record: FailureRecord) -> StepOutcome:
        return self._loop.run(self.areplay(record))

    def run_many(self, name: str, inputs: Iterable[Any]) -> list[StepOutcome]:
        return self._loop.run(self.arun_many(name, inputs))

    async def arun(
        self,
        name: str,
        input: Any = ABSENT,  # noqa: A002
        *,
        context: Json | None = None,
        attempt: int = 1,
        run_id: str = "test-run",
        saved: Any = None,
        drain_at_save: int | None = None,
        kill_at_save: int | None = None,
    ) -> StepOutcome:
        """Run one step once, with its middleware, its types checked and its timeout applied.

        `saved` is its checkpoint at the start. At save number `drain_at_save`, `ctx.draining` turns
        true. At `kill_at_save` the step is stopped, and that save is lost. A step that is killed or
        hands over then starts again, as it would in another pod.
        """
        saves = Saves(first=saved, drain_at=drain_at_save, kill_at=kill_at_save)
        data = _task(name, input, run_id, attempt=attempt, context=context)
        return await self._run_one(name, data, saves)

    async def areplay(self, record: FailureRecord) -> StepOutcome:
        """Run a step that failed in a pool again, with its ids, input, context and checkpoint."""
        return await self._run_one(record.step, task_of(record), Saves(first=record.checkpoint))

    async def _run_one(self, name: str, data: bytes, saves: Saves) -> StepOutcome:
        # Steps that are asked for in one turn of the loop start together, and so may be a batch.
        if name not in self._joining:
            self._joining[name] = [], asyncio.create_task(self._run_together(self._step(name)))
        tasks, running = self._joining[name]
        self._unfinished.add(running)
        running.add_done_callback(self._unfinished.discard)
        tasks.append((data, saves))
        place = len(tasks) - 1
        outcome = (await asyncio.shield(running))[place]
        if outcome.status == "completed":
            saves.check_all_were_reached()
        return outcome

    async def arun_many(self, name: str, inputs: Iterable[Any]) -> list[StepOutcome]:
        """Work through a backlog as one worker would, and return the outcomes in its order.

        Steps start in their fair order, in batches, and as their limits allow. One that raises
        RetryAfter runs again. Those waits are simulated, and show in each outcome's `started_at`.
        """
        step = self._step(name)
        tasks = [(_task(name, value, f"test-run-{n}"), Saves()) for n, value in enumerate(inputs)]
        pool = LocalPool(self._recorder, step, self._settings, self._slots(), is_one_try=False)
        return await pool.run(tasks)

    async def _run_together(self, step: Step) -> list[StepOutcome]:
        tasks, _ = self._joining.pop(step.name)
        pool = LocalPool(self._recorder, step, self._settings, len(tasks), is_one_try=True)
        return [replace(each, start_order=0) for each in await pool.run(tasks)]

    def _step(self, name: str) -> Step:
        if name not in (steps := self._worker.steps):
            raise HandlerMissing(f"the app has no step {name}; it has {', '.join(sorted(steps))}")
        return steps[name]

    def _slots(self) -> int:
        chosen = self._settings.concurrency
        concurrency = self._worker.concurrency if chosen is None else resolve(chosen)
        return concurrency.max if isinstance(concurrency, Adaptive) else concurrency


def run_step(worker: Worker, name: str, input: Any = ABSENT, **options: Any) -> StepOutcome:  # noqa: A002
    """`arun_step` for a test that is not async, on the loop that a worker would choose."""
    event_loop = Settings(event_loop=options.pop("event_loop", _event_loop_setting())).event_loop
    return loops.run(lambda: arun_step(worker, name, input, **options), event_loop)


async def arun_step(
    worker: Worker,
    name: str,
    input: Any = ABSENT,  # noqa: A002
    *,
    state: Any = _FROM_LIFESPAN,
    context: Json | None = None,
    attempt: int = 1,
    run_id: str = "test-run",
    draining: bool = False,
    saved: Any = None,
    drain_at_save: int | None = None,
    kill_at_save: int | None = None,
) -> StepOutcome:
    """Run one step in a Harness of its own."""
    async with Harness(worker, state=state, draining=draining, steps=[name]) as harness:
        return await harness.arun(
            name,
            input,
            context=context,
            attempt=attempt,
            run_id=run_id,
            saved=saved,
            drain_at_save=drain_at_save,
            kill_at_save=kill_at_save,
        )


def _event_loop_setting() -> str:
    setting = SETTINGS["event_loop"]
    return str(setting.kind.parse(os.getenv(setting.variable) or setting.default))


def _task(name: str, value: Any, run_id: str, **fields: Any) -> bytes:
    ids = {"runId": run_id, "seq": 0, "stepId": f"{run_id}:0"}
    given = {} if value is ABSENT else {"input": value}
    task = {**ids, "name": name, "attempt": 1, **given, **fields}
    try:
        # The runner applies the worker's own bounds, and so gives the worker's own failure.
        data = encode(task, _LARGEST)
    except PayloadError as error:
        raise ValueError(f"no engine could send this task, which {error}") from None
    return dumps(json.loads(data, parse_float=_as_javascript_writes))


def _as_javascript_writes(text: str) -> float:
    """JavaScript has one type of number, so an input of 1.0 reaches a worker as 1."""
    number = float(text)
    return int(Decimal(text)) if number.is_integer() and abs(number) < 1e21 else number
