"""Steps that reach beyond themselves: into the runner's files, its process and its pod."""

import os
import signal
import sys
import time

from durable_pools import Worker
from tests.apps.journal import block_until, note, wait_for
from tests.apps.steps import die, echo, hold

worker = Worker()
for step in (die, echo, hold):
    worker.step(step)


@worker.step
def fork(ctx):
    children = []
    for _ in range(4):
        if not (child := os.fork()):
            for _ in range(40):
                ctx.info("from a child", "x" * 60_000)
            os._exit(0)
        children.append(child)
    ctx.info("from the step")
    return [os.waitpid(child, 0)[1] for child in children]


@worker.step
def scribble(ctx):
    """As a library might that has kept the number of a file which it closed."""
    note("start", ctx.run_id)
    os.write(int(sys.argv[2]), b"\x7f\xff\xff\xff a line that was meant for a log")
    block_until("never")


@worker.step
async def hog(gate, ctx):
    """Ends as a container does that is out of memory under cgroup v2: all of it at once."""
    note("start", ctx.run_id)
    await wait_for(gate)
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(60)


@worker.step
async def bulky(size):
    return "x" * size


@worker.step
async def chatter(count, ctx):
    for number in range(count):
        ctx.info("line", number)
