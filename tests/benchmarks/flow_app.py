"""The app of the benchmarks of limits and batches. Each step returns when it began and ended."""

import asyncio
import time

from durable_pools import Limit, Worker

worker = Worker()


def model(values):
    began = time.time()
    time.sleep(0.1 + 0.001 * len(values))
    return [[began, time.time()]] * len(values)


async def call(_value):
    began = time.time()
    await asyncio.sleep(0.1)
    return [began, time.time()]


worker.batch("batch", max_size=32, max_wait=0.05)(model)
worker.step("single")(lambda value: model([value])[0])
worker.step("rate", limits=[Limit("rate", rate="100/s")])(call)
worker.step("concurrency", limits=[Limit("concurrency", concurrency=20)])(call)
