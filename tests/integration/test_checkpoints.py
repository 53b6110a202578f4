"""A step goes on from its checkpoint, on every store."""

import signal

import pytest

from durable_pools.queues.checkpoints import CheckpointRequests, CheckpointWrite, key_of
from durable_pools.queues.jobs import Action, LeaseOutcome, Settlement
from tests.integration.stores import claim, settle
from tests.support.sites import in_memory_too, on_one_store
from tests.support.waiting import until

APP = "tests.apps.saving:worker"
ALL_UNITS = list(range(6))


def units(journal):
    return [entry["key"] for entry in journal.entries("unit")]


def starts_from(journal):
    return [entry["saved"] for entry in journal.entries("start")]


async def read(queue, *keys):
    return list((await queue.renew([], CheckpointRequests(reads=list(keys)))).checkpoints)


@in_memory_too
async def test_only_the_holder_of_a_lease_writes_a_checkpoint(store):
    store.bus.dispatch("a")
    first, second = store.queue(), store.queue("py-2")
    key, other = key_of(store.a, "run:0\x00 \ud800'"), key_of(store.a, "run:1")
    value = 'digest "\\u0000 é \' %s"'.encode()

    async def write(queue, job, value):
        return (
            await queue.renew([job], CheckpointRequests([CheckpointWrite(0, key, value)]))
        ).outcomes

    (stale,) = await claim(first)
    assert (stale.may_have_checkpoint, await read(first, key)) == (False, [None])
    assert await write(first, stale, value) == [LeaseOutcome.DONE]
    await settle(first, Settlement(Action.RELEASE, stale))
    (job,) = await claim(second)
    assert await write(first, stale, b"late") in ([LeaseOutcome.GONE], [LeaseOutcome.TAKEN])
    assert (job.may_have_checkpoint, await read(second, other, key)) == (True, [None, value])

    await write(second, job, b"newer")
    assert await read(first, key) == [b"newer"]
    await second.renew([], CheckpointRequests(removals=[key]))
    assert await read(first, key) == [None]


def test_a_step_goes_on_after_a_drain_and_a_kill_and_leaves_nothing(launch, bus, journal):
    leaving = launch("count", app=APP)
    run = bus.dispatch("count", {})
    until(lambda: len(units(journal)) == 3)
    leaving.signal()
    assert (leaving.exit_code(), bus.waiting("count"), bus.stalls("count")) == (0, 1, 0)

    killed = launch("count", app=APP)
    until(lambda: journal.starts() == 2)
    killed.signal(signal.SIGKILL)
    killed.exit_code()
    last = launch("count", app=APP)
    until(lambda: journal.starts() == 3)
    journal.open()
    assert bus.result(run)["output"] == 6
    assert (starts_from(journal), units(journal)) == ([None, 3, 3], ALL_UNITS)

    last.signal()
    assert last.exit_code() == 0
    launch("count", app=APP)
    bus.dispatch("count", {}, runId=run)
    until(lambda: journal.starts() == 4)
    assert starts_from(journal)[-1] is None


@on_one_store
@pytest.mark.parametrize("then", ["crash", "wait"])
def test_a_step_goes_on_in_the_same_pod(launch, bus, journal, then):
    launch("count", app=APP)
    assert bus.result(bus.dispatch("count", {"then": then}))["output"] == 6
    assert units(journal) == ALL_UNITS


@on_one_store
@pytest.mark.parametrize(
    ("then", "retried_with", "saved"),
    [("fail", "fail", 3), ("fail", "another input", None), ("end", "end", None)],
)
def test_a_retry_from_the_dashboard_goes_on_if_the_step_could_be_retried_as_it_was(
    launch, bus, journal, then, retried_with, saved
):
    """Such a retry is a new job, whose attempt is 1 again."""
    first = launch("count", app=APP)
    run = bus.dispatch("count", {"then": then, "other": 1})
    assert bus.result(run)["status"] == "failed"
    first.signal()
    assert first.exit_code() == 0
    launch("count", app=APP)
    bus.dispatch("count", {"other": 1, "then": retried_with}, runId=run)
    until(lambda: journal.starts() == 2)
    assert starts_from(journal) == [None, saved]


@on_one_store
@pytest.mark.parametrize(
    ("is_resuming", "status", "starts"), [(True, "completed", 4), (False, "failed", 2)]
)
def test_only_progress_starts_the_count_of_stalls_again(
    launch, bus, journal, is_resuming, status, starts
):
    launch("crash-after-each", app=APP, max_stalls=1)
    run = bus.dispatch("crash-after-each", {"is_resuming": is_resuming})
    assert (bus.result(run)["status"], journal.starts()) == (status, starts)
