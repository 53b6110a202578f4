"""Steps that save checkpoints. Each notes every unit of its work."""

import asyncio
import os

from durable_pools import FatalError, HandOver, RetryAfter, Worker
from tests.apps.journal import is_open, journal_of, note

worker = Worker()


@worker.step("count")
async def count(job, ctx):
    """It stays at unit 3 until the gate opens, and there does what the input says, once."""
    note("start", ctx.run_id, saved=ctx.saved)
    for unit in range(ctx.saved or 0, 6):
        if unit == 3 and "then" in job and not journal_of("stopped"):
            note("stopped")
            if job["then"] == "crash":
                os._exit(7)
            raise {"wait": RetryAfter(0), "fail": OSError(), "end": FatalError("no")}[job["then"]]
        while unit == 3 and "then" not in job and not is_open():
            if ctx.draining:
                raise HandOver
            await asyncio.sleep(0.01)
        note("unit", unit)
        ctx.save(unit + 1)
    return ctx.saved


@worker.step("crash-after-each")
def crash_after_each(job, ctx):
    note("start", ctx.run_id)
    if job["is_resuming"] and ctx.saved == 3:
        return "done"
    ctx.save(0)
    ctx.save(len(journal_of("start")) if job["is_resuming"] else 1)
    os._exit(7)
