"""Steps that fail in each way, and say something first."""

import asyncio
import ctypes
import logging
import time
from contextlib import asynccontextmanager, contextmanager

from durable_pools import FatalError, RetryAfter, Worker
from tests.apps.journal import note, wait_for

log = logging.getLogger("app")


@asynccontextmanager
async def lifespan():
    yield {"rate": 2}


worker = Worker(lifespan=lifespan)


@worker.middleware
@contextmanager
def announce(ctx, name):
    log.info("entering %s", name)
    yield


def total_of(order):
    return order["total"]


@worker.step("price")
def price(order, ctx):
    if ctx.saved is None:
        ctx.save({"page": 3})
    elif "total" not in order:
        raise ValueError(f"resumed {ctx.step_id} at {ctx.saved} with {ctx.state}")
    print("pricing")
    return total_of(order) * ctx.state["rate"]


@worker.step("refuse")
async def refuse(ctx):
    ctx.info("checking the card")
    raise FatalError("declined", "declined")


@worker.step("stick", timeout=0.2)
async def stick():
    await asyncio.sleep(60)


@worker.step("block", timeout=0.2)
async def block(seconds):
    time.sleep(seconds)


@worker.step("hang", timeout=0.2)
def hang():
    time.sleep(600)


@worker.step("fan-out")
async def fan_out(order):
    async def part():
        total_of(order)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(part())


@worker.step("segfault")
def segfault():
    log.warning("about to read page 0")
    ctypes.string_at(0)


@worker.step("hold")
async def hold(gate, ctx):
    log.info("waiting at %s", gate)
    ctx.progress({"done": 1})
    note("start", ctx.run_id)
    await wait_for(gate)


@worker.step("later")
async def later(ctx):
    note("start", ctx.run_id)
    raise RetryAfter(600)


@worker.batch("halve", max_size=3, max_wait=5)
def halve(numbers):
    log.info("halving %d", len(numbers))
    return [each / 2 if each else ValueError("nothing to halve") for each in numbers]
