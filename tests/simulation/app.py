"""The steps' code. It tells the witness of each call, and does what each input's quirk says."""

import asyncio
from contextlib import suppress

from durable_pools import HandOver, RetryAfter, Worker

_MEMORY = {"heavy": 0.35, "greedy": 2}  # as shares of the container's limit
_FOREVER = 10**6
_UNITS = 8  # of the work of a step that saves


def worker_for(fleet, runner):
    async def one(value, ctx):
        (output,) = await _call(fleet, runner, [value], [ctx])
        return output

    async def many(values, ctx):
        return await _call(fleet, runner, values, ctx.steps)

    worker = Worker(integrations=False)
    for step in fleet.scenario.steps:
        options = {"timeout": step.timeout, "limits": step.limits}
        options["fair_by"] = "key" if step.is_fair else None
        if step.batch_size:
            worker.batch(step.name, max_size=step.batch_size, max_wait=step.max_wait, **options)(
                many
            )
        else:
            worker.step(step.name, **options)(one)
    return worker


async def _call(fleet, runner, values, contexts):
    runs = [fleet.engine.runs[value["n"]] for value in values]
    assert not any(value.get("is_used") for value in values), "an earlier call has had this input"
    for value in values:
        value["is_used"] = True
    call = fleet.witness.began(runner, runs)
    savers = {
        run: ctx for run, ctx in zip(runs, contexts, strict=True) if run.input.quirk == "saves"
    }
    for run, ctx in savers.items():
        run.saves.check_start(fleet, call, run, ctx.saved)
    try:
        await _work(fleet, runner, call, savers)
    except RetryAfter as error:
        fleet.witness.deferred(call, error.seconds)
        raise
    except Exception:
        fleet.witness.raised(call)
        raise
    finally:
        for run in savers:
            run.saves.stopped(fleet, call)
        fleet.witness.ended(call)
    fleet.witness.returned(call)
    return [run.output for run in runs]


async def _work(fleet, runner, call, savers):
    runs, now = call.runs, fleet.loop.now
    quirks = [run.input.quirk for run in runs]
    seconds = max(run.input.seconds for run in runs)
    if now < fleet.provider_says_wait_until:
        raise RetryAfter(1)
    if fleet.scenario.release_throws and runner.container.pod.image == "v2":
        runs[0].met_the_bad_release |= len(runs) == 1
        raise ValueError("a bad release")
    if now < fleet.provider_fails_until:
        runs[0].may_fail |= len(runs) == 1
        raise ConnectionError("the provider is down")
    if savers:
        seconds -= await _do_units(fleet, call, savers, seconds)
    if deferring := [run for run in runs if run.waits and "raises" not in quirks]:
        await asyncio.sleep(0.01)
        raise RetryAfter(max(run.waits.pop(0) for run in deferring))
    if "crashes" in quirks or not _MEMORY.keys().isdisjoint(quirks):
        await asyncio.sleep(seconds := seconds / 2)
        call.memory = sum(_MEMORY.get(each, 0) for each in quirks)
        runner.container.check_memory()
        if "crashes" in quirks:
            runner.die("was killed by SIGSEGV")
    if "ignores_timeout" in quirks:
        await _sleep_through_cancellation(fleet, _FOREVER)
    elif "ignores_cancel" in quirks and "hangs" not in quirks:
        await _sleep_through_cancellation(fleet, seconds)
    else:
        await asyncio.sleep(_FOREVER if "hangs" in quirks else seconds)
    if "raises" in quirks:
        raise ValueError("a bad input")


async def _do_units(fleet, call, savers, seconds):
    """A step that is to raise RetryAfter does only half at first. Returns the time used."""
    units = _UNITS // 2 if any(run.waits for run in savers) else _UNITS
    for unit in range(min((ctx.saved or [0])[0] for ctx in savers.values()), units):
        await asyncio.sleep(seconds / _UNITS)
        for run, ctx in savers.items():
            if unit >= (ctx.saved or [0])[0]:
                ctx.save([unit + 1, run.id])
                run.saves.saved(fleet, call, run, unit + 1)
        if any(ctx.draining for ctx in savers.values()):
            fleet.note("handed over", call)
            raise HandOver
    return seconds * units / _UNITS


async def _sleep_through_cancellation(fleet, seconds):
    """As a `def` step does that is inside a call to C."""
    until = fleet.loop.now + seconds
    while fleet.loop.now < until and not fleet.is_over:
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(until - fleet.loop.now)
