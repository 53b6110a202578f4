"""Steps that do what real applications do, and that a worker could trip over."""

import asyncio
import multiprocessing
import os
import sys

from durable_pools import Worker
from tests.apps.journal import note, wait_for

worker = Worker()


@worker.step
async def hold(ctx):
    note("start", ctx.run_id)
    await wait_for()


@worker.step
async def leave():
    async def child():
        sys.exit("x")

    await asyncio.gather(child())


@worker.step
def fork():
    child = multiprocessing.get_context("fork").Process(target=print, args=["from a child"])
    child.start()
    child.join()
    return child.exitcode


@worker.step
def pid():
    return os.getpid()
