"""A step whose starts are shared among customers."""

from durable_pools import Worker
from tests.apps.journal import note, wait_for

worker = Worker()


@worker.step(fair_by="by")
async def echo(value, ctx):
    note("start", ctx.run_id)
    await wait_for()
    return value


@worker.step(fair_by="by")
async def numbered(value, ctx):
    return (await echo(value, ctx))["n"]
