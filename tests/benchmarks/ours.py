"""The app that the benchmarks serve with Durable Pools."""

from durable_pools import Worker

worker = Worker()


async def echo(value):
    return value


for number in range(30):
    worker.step(f"step-{number}")(echo)


@worker.step
def records(count):
    return [{"a": "b", "c": "d"}] * count
