"""Steps for the end-to-end tests. Each start is reported to a Redis that no test disturbs."""

import asyncio
import ctypes
import os
import resource
import signal
import tempfile
import time
from contextlib import asynccontextmanager
from itertools import count
from multiprocessing import resource_tracker
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

import durable_worker
from redis.asyncio import Redis

import durable_pools
from durable_pools import Worker

POD = os.environ.get("DURABLE_POD_NAME")
BOOK = os.environ.get("BOOK")  # the test's own keys in that Redis
FAULT = os.environ.get("FAULT")  # what is wrong with this release
CALLS = count(1)


@asynccontextmanager
async def lifespan():
    if os.environ.get("LIFESPAN") == "fails":
        raise ConnectionError("the model store is down")
    if os.environ.get("LIFESPAN") == "segfaults":
        ctypes.string_at(0)
    await asyncio.sleep(float(os.environ.get("LOAD_SECONDS", 0)))
    yield Redis(host="witness.witness")


worker = Worker(lifespan=lifespan)
sdk = durable_worker.Worker()
workers = [worker, sdk]


async def misbehave(task):
    if FAULT == "throws" or (FAULT == "one-in-three" and task["n"] % 3 == 0):
        raise KeyError("title")
    if FAULT == "one-in-sixty" and next(CALLS) % 60 == 0:
        raise KeyError("title")
    if FAULT == "crashes":
        os._exit(9)
    if FAULT in ("hangs", "slow"):
        await asyncio.sleep(9 * task["seconds"] if FAULT == "slow" else 10**6)


@worker.step("work")
async def work(task, ctx):
    began = time.time()
    await misbehave(task)
    is_saving = task.get("savesEvery") and task["n"] % task["savesEvery"] == 0
    if not (is_saving and ctx.saved):
        await ctx.state.rpush(f"{BOOK}:starts", f"{ctx.step_id} {POD}")
    await ctx.state.rpush(f"{BOOK}:times", began)
    await ctx.state.hset(f"{BOOK}:began", ctx.run_id, began)
    if is_saving:
        await do_units(ctx, 6, task["seconds"] / 6)
    else:
        await asyncio.sleep(task.get("seconds", 0))
    await ctx.state.rpush(f"{BOOK}:spans", f"{began} {time.time()}")
    if "badEvery" in task and task["n"] % task["badEvery"] == 0:
        raise ValueError("this input fails on every release")
    while task.get("hold") and not await ctx.state.exists(f"{BOOK}:released"):
        await asyncio.sleep(0.2)
    return {"n": task["n"], "book": BOOK, "pod": POD}


worker.step("other")(work)

if "FIELDS" in os.environ:  # the names of a required field and of an optional one
    from pydantic import create_model

    required, optional = os.environ["FIELDS"].split(",")
    Request = create_model("Request", **{required: str, optional: (str, "en")})

    @worker.step("translate")
    def translate(request: Request):
        return [getattr(request, required), getattr(request, optional)]


async def do_units(ctx, units, seconds):
    """A test may say how many are allowed so far."""
    while (unit := ctx.saved or 0) < units:
        await asyncio.sleep(seconds)
        if unit < int(await ctx.state.get(f"{BOOK}:may-reach") or units):
            await ctx.state.rpush(f"{BOOK}:units", f"{ctx.step_id} {unit} {POD}")
            ctx.save(unit + 1)
        if ctx.draining:
            raise durable_pools.HandOver  # which the earlier releases that run this file lack


@worker.step("long")
async def long(task, ctx):
    await ctx.state.rpush(f"{BOOK}:starts", f"{ctx.step_id} {POD}")
    await do_units(ctx, task["units"], task["seconds"])
    return ctx.saved


@worker.batch("work-in-batches", max_size=8, max_wait=0.3)
async def work_in_batches(tasks, ctx):
    began = time.time()
    await misbehave(tasks[0])
    await ctx.state.rpush(f"{BOOK}:starts", *(f"{step.step_id} {POD}" for step in ctx.steps))
    await ctx.state.rpush(f"{BOOK}:times", *[began] * len(tasks))
    await ctx.state.hset(f"{BOOK}:began", mapping={step.run_id: began for step in ctx.steps})
    await asyncio.sleep(tasks[0].get("seconds", 0))
    await ctx.state.rpush(f"{BOOK}:spans", *[f"{began} {time.time()}"] * len(tasks))
    return [{"n": task["n"], "book": BOOK, "pod": POD} for task in tasks]


@worker.step("allocate")
async def allocate(task, ctx):
    await ctx.state.rpush(f"{BOOK}:starts", f"{ctx.step_id} {POD}")
    memory = b"x" * (task["mib"] * 2**20)
    await asyncio.sleep(task.get("seconds", 0))
    return len(memory)


@worker.step("kill-container")
async def kill_container(task, ctx):
    """The first time, the supervisor is made to crash, as it would if the container ran out."""
    if await ctx.state.rpush(f"{BOOK}:starts", f"{ctx.step_id} {POD}") == 1:
        resource.prlimit(1, resource.RLIMIT_CPU, (0, 0))
        await asyncio.sleep(600)
    return task


@worker.step("freeze-pod")
async def freeze_pod(task, ctx):
    """The first time, the supervisor is stopped. The pod must share its process namespace."""
    if await ctx.state.rpush(f"{BOOK}:starts", f"{ctx.step_id} {POD}") == 1:
        os.kill(os.getppid(), signal.SIGSTOP)
    return task


@worker.step("contend")
async def contend(ctx):
    """Calls something that does 40 a second, however many ask at once."""
    await asyncio.sleep(await ctx.state.incr(f"{BOOK}:callers") / 40)
    await ctx.state.decr(f"{BOOK}:callers")


@worker.step("use-home")
def use_home():
    models = Path.home() / ".cache" / "models"
    (models / "weights.lock").write_text("taken")
    return {
        "bytes": len((models / "weights").read_bytes()),
        "threads": os.getenv("OMP_NUM_THREADS"),
    }


@worker.step("leave-files")
async def leave_files(task, ctx):
    """The first time, it kills its container with files open. Then it says which are left."""
    if paths := await ctx.state.lrange(f"{BOOK}:files", 0, -1):
        return [Path(path.decode()).exists() for path in paths]
    memory = SharedMemory(create=True, size=4096)
    await ctx.state.rpush(f"{BOOK}:files", tempfile.mkdtemp(), f"/dev/shm/{memory.name}")
    resource_tracker.unregister(f"/{memory.name}", "shared_memory")  # its tracker dies with it
    return await kill_container(task, ctx)


@worker.step("die")
def die():
    os._exit(7)


@sdk.workflow("pyflow")
def pyflow(ctx, task):
    return {"flow": ctx.step("work", task)["n"]}
