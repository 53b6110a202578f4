import os
import time
from contextlib import asynccontextmanager

from gevent import monkey

from durable_pools import Worker

if os.environ["PATCH_IN"] == "module":
    monkey.patch_all()


@asynccontextmanager
async def lifespan():
    if os.environ["PATCH_IN"] == "lifespan":
        monkey.patch_all()
    yield


worker = Worker(lifespan=lifespan)


@worker.step
def nap(value):
    time.sleep(0.05)
    return value
