"""Steps that behave well, and steps that behave in every other way."""

import asyncio
import builtins
import ctypes
import logging
import os
import time
from contextlib import asynccontextmanager

from durable_pools import FatalError, Worker
from tests.apps.journal import block_until, is_open, note, wait_for


@asynccontextmanager
async def lifespan():
    note("enter")
    if os.environ.get("LIFESPAN") == "fails" or is_open("no-restart"):
        raise ConnectionError("the model store is down")
    if os.environ.get("LIFESPAN") == "waits":
        await wait_for("loaded")
    yield {"model": "loaded"}
    note("leave")


worker = Worker(lifespan=lifespan, capabilities=os.environ.get("CAPABLE_OF", "").split())


@worker.step("echo")
async def echo(value, ctx):
    note("start", ctx.run_id)
    return value


worker.step("demo:echo")(echo)
worker.step("other")(echo)


@worker.step("whoami")
def whoami(ctx):
    logging.getLogger("app").info("looking at myself")
    return {name: getattr(ctx, name) for name in ("step_id", "attempt", "context", "state")}


@worker.step("hold")
async def hold(gate, ctx):
    note("start", ctx.run_id)
    try:
        await wait_for(gate)
    except asyncio.CancelledError:
        note("interrupted", ctx.run_id)
        raise
    return {"draining": ctx.draining}


worker.step("hold2")(hold)
worker.step("impatient", timeout=0.5)(hold)


@worker.step("hold-then-fail")
async def hold_then_fail(gate, ctx):
    await hold(gate, ctx)
    raise ValueError("on purpose")


@worker.step("fail-once")
async def fail_once(ctx):
    if not is_open("retry"):
        raise ValueError("the first cause")


@worker.step("nap")
async def nap(task, ctx):
    await sleep(0.3, ctx)
    return task


@worker.step("sleep")
async def sleep(seconds, ctx):
    note("start", ctx.run_id)
    await asyncio.sleep(seconds)


@worker.step("thread")
def thread(gate, ctx):
    note("start", ctx.run_id)
    while not is_open(gate):
        ctx.raise_if_cancelled()
        time.sleep(0.02)


@worker.step("deaf", timeout=0.5)
def deaf(ctx):
    note("start", ctx.run_id)
    block_until("never")


@worker.step("wedge", timeout=0.5)
async def wedge(ctx):
    note("start", ctx.run_id)
    block_until("never")


@worker.step("block")
async def block(seconds, ctx):
    note("start", ctx.run_id)
    time.sleep(seconds)


@worker.step("gil")
def gil(seconds, ctx):
    note("start", ctx.run_id)
    ctypes.PyDLL(None).sleep(seconds)


@worker.step("die")
async def die(how, ctx):
    note("start", ctx.run_id)
    if how == "segfault":
        ctypes.string_at(0)
    os._exit(7)


@worker.step("raise")
async def raise_async(name):
    raise getattr(builtins, str(name), asyncio.CancelledError)("on purpose")


@worker.step("raise-sync")
def raise_sync(name):
    raise getattr(builtins, name, asyncio.CancelledError)("on purpose")


@worker.step("fatal")
async def fatal():
    raise FatalError("bad input", "invalid", {"field": "n"})


@worker.step("report")
async def report(gate, ctx):
    ctx.info("echoing", {"n": 1})
    ctx.progress({"done": 1, "of": 2})
    await wait_for(gate)
    ctx.sub("part-1", "ok")
    return {"echo": {"n": 1}}


@worker.step("make")
async def make(what):
    return {"nan": float("nan"), "objects": {object()}, "big": 2**53 + 1, "huge": "x" * 5000}[what]


@worker.step("length")
async def length(value):
    return len(value)


@worker.step("talkative")
async def talkative(size, ctx):
    ctx.info("x" * size)
    ctx.info("deep", [[[[[[[[[[[[0]]]]]]]]]]]])
    return "x" * size


@worker.step("code-points")
def code_points(text: str) -> list[int]:
    return [ord(each) for each in text]


@worker.step("with-default")
def with_default(count: int | None = 10):
    return count


@worker.step("traced")
async def traced():
    from opentelemetry import trace

    return format(trace.get_current_span().get_span_context().trace_id, "032x")
