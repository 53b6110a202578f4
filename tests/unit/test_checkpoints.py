"""What a step sees of its checkpoint, and when the job table has the store write one."""

import asyncio
import runpy
from datetime import date

import pytest

from durable_pools import HandOver, RetryAfter, Worker
from durable_pools.queues.jobs import LeaseOutcome, RenewResult
from durable_pools.runner.messages import Save
from durable_pools.testing import Harness, run_step
from tests.cluster.tools import ROOT
from tests.support.job_table import Pod


def worker_of(function):
    worker = Worker()
    worker.step("s")(function)
    return worker


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 1, 2, 3]),
        ({"saved": 2}, [2, 3]),
        ({"drain_at_save": 2}, [0, 1, "again", 2, 3]),
        ({"kill_at_save": 1}, [0, 0, 1, 2, 3]),
        ({"drain_at_save": 1, "kill_at_save": 3}, [0, "again", 1, 2, 2, 3]),
    ],
)
def test_a_harness_stops_a_step_at_its_nth_save(is_async, options, expected):
    done = []

    def step(ctx):
        for unit in range(ctx.saved or 0, 4):
            done.append(unit)
            ctx.save(unit + 1)
            if ctx.draining:
                done.append("again")
                raise HandOver
        return ctx.saved

    async def async_step(ctx):
        return step(ctx)

    outcome = run_step(worker_of(async_step if is_async else step), "s", **options)
    assert (outcome.result(), outcome.exception, done) == (4, None, expected)
    assert outcome.saves == list(range(options.get("saved", 0) + 1, 5))


def test_a_test_whose_interruption_never_comes_fails():
    with pytest.raises(ValueError, match="stopped at save 2, but made 1"):
        run_step(worker_of(lambda ctx: ctx.save(1)), "s", kill_at_save=2)


def test_saved_is_always_as_it_would_be_in_the_next_pod():
    def step(ctx):
        ctx.save(value := {1: (date(2030, 1, 2),)})
        value.clear()
        ctx.saved.clear()
        return ctx.saved == {"1": ["2030-01-02"]}

    assert run_step(worker_of(step), "s").result() is True


def test_a_step_that_changes_its_input_keeps_its_checkpoint():
    def step(items, ctx):
        while len(items) > 3 - (ctx.saved or 0):
            items.pop()
        start = ctx.saved or 0
        for done in range(start, 3):
            items.pop()
            ctx.save(done + 1)
        return start

    assert run_step(worker_of(step), "s", [1, 2, 3], kill_at_save=3).result() == 2


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"last": [2**60]}, "checkpoint.last.0"),
        (float("nan"), "invalid checkpoint for s"),
        ("x" * 2**16, "65538 bytes, over the limit of 65536: keep the data elsewhere"),
    ],
    ids=["integer", "nan", "large"],
)
def test_a_value_that_cannot_be_kept_exactly_is_refused(value, cause):
    outcome = run_step(worker_of(lambda ctx: ctx.save(value)), "s")
    assert (outcome.error["code"], outcome.retryable) == ("invalid_checkpoint", False)
    assert cause in outcome.error["message"]


def test_a_hand_over_needs_a_drain_or_progress():
    async def leave():
        raise HandOver

    async def step(ctx):
        ctx.save(min((ctx.saved or 0) + 1, 3))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(leave())

    outcome = run_step(worker_of(step), "s")
    assert (outcome.saves, "would never end" in outcome.error["message"]) == ([1, 2, 3, 3], True)
    outcome = run_step(worker_of(step), "s", saved=3, draining=True)
    assert (outcome.status, outcome.error) == ("handed over", None)


def test_each_member_of_a_batch_has_its_own_checkpoint():
    worker = Worker()

    @worker.batch("each", max_size=8)
    def each(values, ctx):
        if not any(member.saved for member in ctx.steps):
            for value, member in zip(values, ctx.steps, strict=True):
                member.save(10 * value)
            raise RetryAfter(1)
        return [member.saved for member in ctx.steps]

    @worker.batch("shared", max_size=8)
    def shared(values, ctx):
        return [ctx.saved for _ in values]

    with Harness(worker) as harness:
        assert [x.result() for x in harness.run_many("each", [1, 2, 3])] == [10, 20, 30]
        assert "in ctx.steps" in harness.run("shared", 1).error["message"]


def units_of(ctx, is_draining):
    done = []
    for unit in range(ctx.saved or 0, 4):
        done.append(unit)
        ctx.save(unit + 1)
        if is_draining():
            raise HandOver
    return done


async def test_steps_that_a_harness_runs_together_keep_their_own_checkpoints():
    async def step(ctx):
        return units_of(ctx, lambda: False)

    options = {"saved": 1}, {"saved": 3}, {"kill_at_save": 3}, {}
    async with Harness(worker_of(step)) as harness:
        outcomes = await asyncio.gather(*(harness.arun("s", **each) for each in options))
    assert [each.result() for each in outcomes] == [[1, 2, 3], [3], [2, 3], [0, 1, 2, 3]]


@pytest.mark.parametrize("stop", ["drain_at_save", "kill_at_save"])
async def test_a_harness_stops_a_batch_at_one_members_save(stop):
    worker = Worker()

    @worker.batch("each", max_size=8)
    def each(_, ctx):
        return [units_of(member, lambda: ctx.draining) for member in ctx.steps]

    async with Harness(worker) as harness:
        options = {"run_id": "a"}, {"run_id": "b", stop: 3}, {"run_id": "c"}
        outcomes = await asyncio.gather(*(harness.arun("each", 0, **x) for x in options))
    assert [(x.error, x.saves) for x in outcomes] == [(None, [1, 2, 3, 4])] * 3


def test_the_example_counts_the_same_however_it_is_stopped():
    worker = runpy.run_path(ROOT / "examples" / "long-step" / "steps.py")["worker"]
    search = {"below": 10_000, "part_size": 999}
    assert run_step(worker, "primes.count", search, drain_at_save=2, kill_at_save=7).output == 1229


def renew(pod, outcome=LeaseOutcome.DONE, meanwhile=lambda: None):
    leases = pod.table.leases
    requests = leases.checkpoints.requests(jobs := leases.to_renew_early(), pod.now)
    meanwhile()
    leases.checkpoints_answered(jobs, requests, RenewResult([outcome] * len(jobs)))
    return [write.value for write in requests.writes]


def test_a_job_is_handed_over_only_once_its_latest_save_is_stored():
    pod = Pod()
    pod.claim("r")
    (runner,), table = pod.runners, pod.table
    (ticket,) = runner.jobs

    def save_and_leave():
        table.save(runner, Save(ticket, b"3"))
        table.hand_over(runner, ticket, pod.now)

    table.save(runner, Save(ticket, b"1"))
    table.save(runner, Save(ticket, b"2"))
    assert (renew(pod, meanwhile=save_and_leave), pod.settle()) == ([b"2"], [])
    assert (renew(pod), pod.settle()) == ([b"3"], [("r", "release", 0)])
    assert table.leases.checkpoints.removals == []


def test_a_checkpoint_is_removed_only_once_the_store_has_the_result():
    pod = Pod()
    pod.claim("r")
    (ticket,) = pod.runners[0].jobs
    pod.table.save(pod.runners[0], Save(ticket, b"1"))
    assert renew(pod, LeaseOutcome.REFUSED) == renew(pod) == [b"1"]
    pod.finish("r")
    assert pod.table.leases.checkpoints.removals == []
    assert pod.settle() == [("r", "complete", 0)]
    assert len(pod.table.leases.checkpoints.removals) == 1


def test_a_long_steps_own_work_does_not_count_as_being_put_off():
    pod = Pod()
    pod.claim("r")
    (runner,) = pod.runners
    for seconds in (1000, 1000, 1000, 500, 200):
        assert pod.settle() == []
        (ticket,) = runner.jobs
        pod.table.save(runner, Save(ticket, b"%d" % pod.now))
        renew(pod)
        pod.now += 7200
        pod.retry_after(runner, ticket, "r", seconds)
        pod.now += seconds
        pod.resume()
    assert [action for _, action, _ in pod.settle()] == ["complete"]
