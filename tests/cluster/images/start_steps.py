"""An app that costs nothing to start, or as many seconds as IMPORT_SECONDS says."""

import os
import time

from durable_pools import Worker

time.sleep(float(os.environ.get("IMPORT_SECONDS", 0)))
worker = Worker()


def echo(value):
    return value


for name in ("extract", "embed", "summarise"):
    worker.step(name)(echo)
