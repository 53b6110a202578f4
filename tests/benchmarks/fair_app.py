"""The app of the fairness benchmarks. A step lasts as long as its input says."""

import asyncio
import time

from durable_pools import Worker

worker = Worker()


async def work(value):
    began = time.time()
    await asyncio.sleep(value["seconds"])
    return {"id": value["customer"]["id"], "began": began, "ended": time.time()}


worker.step("fair", fair_by="customer.id")(work)
worker.step("plain")(work)
