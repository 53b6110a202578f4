"""An app written for the engine's Python SDK."""

import asyncio
import time

import durable_worker
from durable_worker import FatalError, Worker

import durable_pools
from durable_pools.client import Client
from tests.apps.journal import block_until, note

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


@worker.step("sdk.start")
async def start(run_id):
    await worker.start_run("child", {"n": 1}, run_id=run_id)


@ours.step("ours.start")
async def our_start(run_id):
    async with Client() as client:
        await client.start_run("child", {"n": 1}, run_id=run_id)
