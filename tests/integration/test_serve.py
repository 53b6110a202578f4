"""`await worker.serve(...)`, inside another program."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from durable_pools import Worker
from durable_pools.errors import StartupError


async def test_it_serves_until_stopped_and_then_drains(site, bus):
    started, finish, stop = asyncio.Event(), asyncio.Event(), asyncio.Event()
    worker = Worker(concurrency=2)

    @worker.step
    async def hold(ctx):
        started.set()
        await finish.wait()
        return ctx.draining

    @worker.step
    def threaded(value, ctx):
        ctx.info("from a thread")
        return value

    serving = asyncio.create_task(worker.serve(stop=stop, **site.settings()))
    held = bus.dispatch("hold")
    assert (await asyncio.to_thread(bus.result, bus.dispatch("threaded", 3)))["output"] == 3
    await started.wait()
    stop.set()
    assert not (await asyncio.wait([serving], timeout=0.3))[0]
    finish.set()
    await serving

    assert bus.result(held)["output"] is True
    assert bus.heartbeats() == []


async def test_cancelling_it_hands_back_what_does_not_finish_in_time(site, bus):
    started, worker = asyncio.Event(), Worker()

    @worker.step
    async def hold():
        started.set()
        await asyncio.Event().wait()

    bus.dispatch("hold")
    serving = asyncio.create_task(worker.serve(**site.settings(), drain_timeout=0))
    await started.wait()
    serving.cancel()

    with pytest.raises(asyncio.CancelledError):
        await serving
    assert (bus.waiting("hold"), bus.results()) == (1, [])
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_failing_lifespan_is_raised_to_the_caller(server):
    @asynccontextmanager
    async def lifespan():
        raise OSError("no GPU")
        yield

    worker = Worker(lifespan=lifespan)
    worker.step("echo")(lambda value: value)
    with pytest.raises(StartupError, match="lifespan raised OSError: no GPU"):
        await worker.serve(server.url)
