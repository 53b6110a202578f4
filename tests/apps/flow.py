"""Steps with limits, and batches."""

import asyncio
import os
import time
from contextlib import suppress

from durable_pools import Limit, RetryAfter, Worker
from tests.apps.journal import block_until, is_alive, is_open, journal_of, note, wait_for

worker = Worker()
tokens = Limit("tokens", rate="100/s")


@worker.step
def free(value):
    return value


@worker.step(limits=[Limit("three", concurrency=3)])
async def few(value, ctx):
    note("start", ctx.run_id, at=time.time())
    await (wait_for() if value == "hold" else asyncio.sleep(0.03))
    note("end", ctx.run_id, at=time.time())


@worker.step(limits=[Limit("paced", rate="20/s")])
async def paced(ctx):
    note("start", ctx.run_id, at=time.time())


@worker.step(limits=[tokens, Limit("one", concurrency=1)])
def costly(amount, ctx):
    note("start", ctx.run_id, at=time.time())
    ctx.charge(tokens, amount)


def refused(seconds, ctx):
    note("start", ctx.run_id, at=time.time())
    if seconds and not is_open():
        raise RetryAfter(seconds if isinstance(seconds, int | float) else seconds["seconds"])
    return ctx.attempt


worker.step("refused")(refused)
worker.step("refused-limited", limits=[Limit("provider")])(refused)


@worker.batch(max_size=8, max_wait=0.2)
def doubled(values: list[int | str], ctx) -> list[int | Exception]:
    note("batch", values=values, runs=[each.run_id for each in ctx.steps])
    if "hold" in values:
        block_until()
    if "raise" in values:
        raise ValueError("one of these is bad")
    if "crash" in values:
        os._exit(9)
    outputs = [2 * each if isinstance(each, int) else 0 for each in values if each != "drop"]
    return [
        KeyError("gone") if each == "error" else out
        for each, out in zip(values, outputs, strict=False)
    ]


@worker.batch(max_size=4, max_wait=0.2, timeout=1)
async def hanging(values):
    if "hang" in values:
        await asyncio.Event().wait()
    return values


@worker.batch(max_size=4, max_wait=0.2)
async def uneven(values):
    """Its first half asks to wait, and runs again while the second is still running."""
    note("batch", values=values)
    if len(values) > 1 and "bad" in values and "waits" in values:
        raise ValueError("one of these is bad")
    if "waits" in values and not journal_of("waited"):
        note("waited")
        raise RetryAfter(0.1)
    if "bad" in values:
        while not journal_of("resumed"):
            await asyncio.sleep(0.02)
        raise ValueError("one of these is bad")
    if "waits" in values:
        note("resumed")
    return values


@worker.batch(max_size=8, max_wait=0.2, limits=[Limit("quota", rate="8/s")])
async def outage(values):
    for _ in values:
        note("start", at=time.time())
    raise ConnectionError("the provider is down")


worker.batch("patient", max_wait=1)(lambda values: values)


@worker.batch(max_size=256)
async def large(values, ctx):
    note("batch", size=len(values))
    if "hold" in values:
        await wait_for()
    return values


@worker.step(timeout=1, limits=[Limit("two", concurrency=2)])
def deaf(ctx):
    """It ends only with its process."""
    note("start", ctx.run_id, others=sum(map(is_alive, journal_of("start"))))
    while True:
        with suppress(BaseException):
            time.sleep(60)


@worker.step(limits=[Limit("single", concurrency=1)])
async def in_turn(asks_to_wait, ctx):
    note("start", ctx.run_id)
    if asks_to_wait and not journal_of("waited"):
        note("waited")
        raise RetryAfter(1)
    await asyncio.sleep(0.1)
