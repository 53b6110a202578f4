"""Steps that wait in their queues under the real engine, with and without a pod."""

import asyncio
from dataclasses import replace

from durable_operator.pools.backlog import backlog_watch
from durable_operator.pools.observation import watch
from tests.integration.test_redis_store import POOL, running, soon
from tests.support import node
from tests.support.node import Engine
from tests.support.objects import admit
from tests.support.waiting import throughout, until

ACCESS = admit({"steps": ["hold"]}).access
AT_ZERO = replace(watch(ACCESS, [], 0, 0, True), backlog=backlog_watch(ACCESS, frozenset()))
TIMEOUT = {"timeoutMs": 3000}


async def test_runs_that_are_cancelled_at_zero_start_no_step(
    launch, server, bus, journal, each_bullmq
):
    journal.open()
    async with running(server.url) as store:
        store.watch(POOL, AT_ZERO)
        await soon(bus.listeners)
        with Engine(server.url, "hold", 6, cancel_every=2) as engine:
            await soon(lambda: bus.recorded("hold") == 3)
            launch("hold")
            runs = await asyncio.to_thread(engine.runs)
    assert [run["status"] for run in runs] == ["cancelled", "completed"] * 3
    await soon(lambda: not (bus.waiting("hold") or bus.active("hold")))
    assert [journal.starts(run["runId"]) for run in runs] == [0, 1] * 3


async def test_a_failed_runs_step_starts_only_once_the_run_is_retried(launch, server, bus, journal):
    module = str(node.FOLDER / "two-steps.mjs")
    async with running(server.url) as store:
        store.watch(POOL, AT_ZERO)
        await soon(bus.listeners)
        launch("fail-once")
        with Engine(server.url, "-", 3, module=module, commands=1) as engine:
            await soon(lambda: bus.recorded("hold") == 3)
            journal.open("retry")
            await asyncio.to_thread(engine.tell, "retry", 0)  # while its step is still queued
            await soon(lambda: bus.recorded("hold") == 2)
            launch("hold")
            await soon(lambda: not (bus.waiting("hold") or bus.active("hold")))
            await soon(
                lambda: not server.client.exists(bus.results_key, "bull:durable-results:active")
            )
            assert journal.starts() == 1
            for command in (("retry", 1), ("await", 1, "completed"), ("end",)):
                await asyncio.to_thread(engine.tell, *command)
            runs = await asyncio.to_thread(engine.runs)
    assert [run["status"] for run in runs] == ["completed", "completed", "failed"]
    assert runs[2]["error"]["message"] == "the first cause"
    assert [journal.starts(run["runId"]) for run in runs] == [1, 1, 0]


async def test_a_step_with_a_timeout_waits_for_a_pod_to_start(launch, server, bus, journal):
    journal.open()
    async with running(server.url) as store:
        store.watch(POOL, replace(AT_ZERO, beats_for=(bus.queue("hold"),)))
        with Engine(server.url, "hold", step_opts=TIMEOUT | {"retries": 2}) as engine:
            await soon(lambda: bus.waiting("hold"))
            await asyncio.to_thread(throughout, 4, lambda: bus.waiting("hold") == 1)
            launch("hold")
            assert await asyncio.to_thread(engine.outputs) == [{"draining": False}]
    assert journal.starts() == 1


def test_a_step_with_a_timeout_waits_for_a_permit(launch, server, bus, journal):
    launch("few", app="tests.apps.flow:worker", concurrency=8)
    for _ in range(3):
        bus.dispatch("few", "hold")
    until(lambda: journal.starts() == 3)
    with Engine(server.url, "few", 2, step_opts=TIMEOUT) as engine:
        until(lambda: bus.waiting("few") == 2)
        throughout(4, lambda: engine.is_running)
        journal.open()
        assert (engine.outputs(), journal.starts()) == ([None, None], 5)
