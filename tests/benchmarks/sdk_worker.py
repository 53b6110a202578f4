"""The same steps on the engine's Python SDK: sdk_worker.py PORT PREFIX CONCURRENCY NAME..."""

import sys

from durable_worker import Worker


async def echo(value):
    return value


if __name__ == "__main__":
    port, prefix, concurrency, *names = sys.argv[1:]
    worker = Worker(concurrency=int(concurrency))
    for name in names:
        worker.step(name)(echo)
    worker.run(redis=f"redis://127.0.0.1:{port}", prefix=prefix)
