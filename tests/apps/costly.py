"""An app whose import, lifespan and step each have a known least cost."""

import asyncio
import time
from contextlib import asynccontextmanager

from durable_pools import Worker

time.sleep(0.4)


@asynccontextmanager
async def lifespan():
    await asyncio.sleep(0.2)
    yield


worker = Worker(lifespan=lifespan)


@worker.step("spike")
def spike(mib):
    """Its memory is freed long before the next heartbeat."""
    until = time.process_time() + 0.3
    while time.process_time() < until:
        pass
    return len(b"x" * (mib * 2**20))
