"""When a runner says that a step has begun, which is where a rate's period starts."""

import asyncio
import json

import pytest

from durable_pools import Worker
from durable_pools.launch.spawn import runner_options
from durable_pools.runner.app import App
from durable_pools.runner.messages import AskStarted, Close, Ready, Start, Started
from durable_pools.runner.runner import Runner
from durable_pools.settings import Settings


@pytest.mark.parametrize("name", ["alone", "batched"])
async def test_a_start_is_reported_only_once_the_function_has_been_called(name):
    worker, happened = Worker(), asyncio.Queue()

    async def function(value):
        happened.put_nowait("called")
        return value

    worker.step("alone")(function)
    worker.batch("batched", max_size=2)(function)
    runner = Runner(App([worker], runner_options(Settings())), happened.put_nowait)
    serving = asyncio.create_task(runner.serve())
    assert isinstance(await happened.get(), Ready)

    task = {"runId": "run", "seq": 0, "stepId": "run:0", "name": name, "input": 1}
    runner.handle(Start([(1, json.dumps(task).encode())]))
    runner.handle(AskStarted([1]))

    assert await happened.get() == "called"
    while await happened.get() != Started([1]):
        pass
    runner.handle(Close())
    await serving
