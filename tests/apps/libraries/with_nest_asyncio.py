import asyncio

from durable_pools import Worker

worker = Worker()


@worker.step
async def nested(value):
    import nest_asyncio

    nest_asyncio.apply()
    return asyncio.run(asyncio.sleep(0, value))
