"""An app written for the engine's Python SDK."""

import asyncio
import os
import time

import durable_worker
from durable_worker import FatalError, Worker

import durable_pools
from durable_pools.client import Client
from tests.apps.journal import FOLDER, block_until, is_open, note

worker = Worker(concurrency=3)
second = Worker(concurrency=5)
ours = durable_pools.Worker(concurrency=8)
everything = [worker, second, ours]
mixed_partitions = [Worker("acme"), second]
partitioned = Worker("acme")
partitioned.step("sdk.acme")(lambda value: value)


@worker.step("sdk.double")
def double(value):
    durable_worker.log("info", "doubling")
    return value * 2


@worker.step("sdk.poll", blocking=True)
def poll(_, ctx):
    note("start")
    while True:
        ctx.raise_if_cancelled()
        time.sleep(0.02)


@worker.step("sdk.fatal")
async def fatal(whose):
    raise (durable_pools.FatalError if whose == "ours" else FatalError)("no", "refused")


@ours.step("ours.fatal")
async def our_fatal():
    raise FatalError("no", "refused")


@second.step("sdk.second")
async def other(value):
    await asyncio.sleep(0)
    return value


@worker.workflow("pyflow", version="2")
def pyflow(ctx, value):
    local = ctx.side_effect(lambda: value["n"] + 1)
    return {"doubled": ctx.step("sdk.double", local)}


@worker.workflow("slowflow")
def slowflow(ctx):
    block_until()


@worker.workflow("crashflow")
def crashflow(ctx):
    os._exit(7)


@worker.workflow("longflow")
def longflow(ctx):
    return [len(ctx.step("sdk.double", "x" * 2500)) for _ in range(4)]


@worker.step("sdk.start")
async def start(run_id):
    await worker.start_run("child", {"n": 1}, run_id=run_id)


@ours.step("ours.spawn")
async def spawn(inputs, ctx):
    """Its first run dies, and its second starts the same runs in another order."""
    is_rerun = is_open(ctx.run_id)
    async with Client() as client:
        for each in reversed(inputs) if is_rerun else inputs:
            await client.start_run("child", each)
    if not is_rerun:
        (FOLDER / ctx.run_id).touch()
        os._exit(7)


@ours.step("ours.start")
async def our_start(run_id):
    async with Client() as client:
        await client.start_run("child", {"n": 1}, run_id=run_id)


@worker.step("sdk.total", blocking=True)
def total(order):
    return order["total"]


@worker.workflow("totalflow")
def totalflow(ctx, order):
    if order.get("is_local"):
        return ctx.side_effect(lambda: total(order))
    return total(order)
