"""What every Queue must do with limits, and what an Observer sees of them."""

import asyncio
import time
from contextlib import AsyncExitStack

import pytest

from durable_pools import Limit
from durable_pools.queues.jobs import (
    Action,
    ClaimRequest,
    LimitUpdates,
    Permits,
    ResumeRequest,
    Settlement,
)
from durable_pools.queues.readings import Holder, LimitQuery
from tests.integration.stores import Store
from tests.support.sites import in_memory_too, on_servers

pytestmark = in_memory_too


class Limited(Store):
    """Both queues have a backlog."""

    def queue(self, instance="py-1", **options):
        return super().queue(instance, limit_scope=self.layout.limit_scope, **options)

    async def ask(self, queue, *limits, name=None, count=10, **updates):
        request = ClaimRequest(name or self.a, count, limits)
        reply = await queue.exchange([], [request], count, (), LimitUpdates(**updates))
        assert reply.errors == []
        return reply

    async def first_granted(self, queue, *limits, **options):
        """Asks again each time that it is told to. Returns the reply, and how often it asked."""
        asks = 1
        while not (reply := await self.ask(queue, *limits, **options)).jobs:
            await asyncio.sleep(max(reply.limited.values()))
            asks += 1
        return reply, asks

    async def read(self, limit):
        return (await self.observer().read_limits([LimitQuery(self.layout.limit_scope, limit)]))[0]


@pytest.fixture
async def store(site, bus):
    for name in "ab" * 60:
        bus.dispatch(name)
    async with AsyncExitStack() as stack:
        yield Limited(site, stack)
    assert site.denials() == []


def permits(jobs):
    return [Permits(job.lease, job.permits) for job in jobs]


async def test_workers_and_queues_share_a_limits_concurrency(store):
    limit, one, two = Limit("api", concurrency=3), store.queue(), store.queue("py-2")
    first = await store.ask(one, limit, count=2)
    second = await store.ask(two, limit, name=store.b)
    assert (len(first.jobs), first.limited, len(second.jobs)) == (2, {}, 1)
    assert (second.limited.keys(), second.empty, store.bus.waiting("b")) == ({store.b}, {}, 59)
    reading = await store.read(limit)
    assert (reading.running, reading.holding_back) == (3, {store.b})

    assert len((await store.ask(one, limit, returned=permits(first.jobs))).jobs) == 2


async def test_a_step_takes_a_permit_from_all_of_its_limits_or_from_none(store):
    wide, narrow, queue = Limit("wide", concurrency=5), Limit("narrow", rate="2/h"), store.queue()
    assert [job.permits for job in (await store.ask(queue, wide, narrow)).jobs] == 2 * [
        ("wide", "narrow")
    ]
    assert (await store.ask(queue, wide, narrow)).jobs == []
    assert len((await store.ask(queue, wide, name=store.b)).jobs) == 3


async def test_a_start_counts_for_a_whole_period_from_when_the_step_really_began(store):
    limit, queue = Limit("api", rate="4/s"), store.queue()
    jobs = (await store.ask(queue, limit)).jobs
    await asyncio.sleep(1.2)  # a runner that is slow to start them
    began = time.monotonic()
    assert (await store.ask(queue, limit, started=permits(jobs), returned=permits(jobs))).jobs == []

    reply, asks = await store.first_granted(queue, limit)

    assert (len(jobs), len(reply.jobs), asks <= 3) == (4, 4, True)
    assert time.monotonic() - began >= 1


async def test_a_permit_that_was_never_used_costs_the_rate_nothing(store):
    limit, queue = Limit("api", rate="4/h"), store.queue()
    jobs = (await store.ask(queue, limit)).jobs
    assert len((await store.ask(queue, limit, returned=permits(jobs))).jobs) == 4


async def test_an_observer_sees_a_charge_with_its_start(store):
    limit, queue = Limit("tokens", rate="100/h"), store.queue()
    jobs = (await store.ask(queue, limit, count=1)).jobs
    await store.ask(queue, limit, started=permits(jobs), charges={"tokens": 249})
    reading = await store.read(limit)
    assert (reading.used, reading.cost) == (250, 250)


async def test_a_charge_beyond_the_allowance_is_paid_for_in_later_periods(store):
    limit, queue = Limit("tokens", rate="100/s"), store.queue()
    jobs = (await store.ask(queue, limit, count=1)).jobs
    began = time.monotonic()
    await store.ask(queue, limit, started=permits(jobs), charges={"tokens": 249})

    await asyncio.sleep(2.2)  # nobody asks meanwhile
    reply, _ = await store.first_granted(queue, limit, count=60)

    assert (len(reply.jobs), time.monotonic() - began >= 2) == (50, True)


async def test_a_charge_that_is_heard_of_before_its_start_costs_no_less(store):
    limit, queue = Limit("tokens", rate="100/s"), store.queue()
    jobs = (await store.ask(queue, limit, count=1)).jobs
    began = time.monotonic()
    await store.ask(queue, limit, charges={"tokens": 199})
    await store.ask(queue, limit, started=permits(jobs))
    await store.first_granted(queue, limit)
    assert time.monotonic() - began >= 2


async def test_a_huge_debt_is_no_work_for_the_store(store):
    limit, queue = Limit("tokens", rate="1/s"), store.queue()
    await store.ask(queue, limit, count=1)
    assert (await store.ask(queue, limit, charges={"tokens": 10**12})).jobs == []
    assert 0 < len(store.site.stored_limit("tokens")) < 500


async def test_a_pause_holds_every_queue_of_the_limit_and_no_other(store):
    limit, queue = Limit("api"), store.queue()
    assert (await store.ask(queue, limit, pauses={"api": 3600})).jobs == []
    assert (await store.read(limit)).paused_ms > 0
    assert (await store.ask(queue, limit, name=store.b)).jobs == []
    assert (await store.ask(queue, Limit("other"), name=store.b)).jobs


async def test_a_pause_ends_after_its_time(store):
    limit, queue, began = Limit("api"), store.queue(), time.monotonic()
    assert (await store.ask(queue, limit, pauses={"api": 1.5})).jobs == []
    await store.first_granted(store.queue("py-2"), limit, name=store.b)
    assert time.monotonic() - began >= 1.5


async def test_permits_last_as_long_as_the_lease_and_are_renewed_with_it(store):
    limit, holder, other = Limit("api", concurrency=1), store.queue(lease=1), store.queue("py-2")
    reply = await store.ask(holder, limit)
    jobs = reply.jobs
    for _ in range(8):
        await asyncio.sleep(0.2)
        await holder.renew(jobs)
        # However late this call is, it judges the permit at a time within the renewed lease.
        reply = await store.ask(other, limit, horizon_ms=reply.now_ms + 900)
        assert reply.jobs == []
    assert len((await store.first_granted(other, limit))[0].jobs) == 1


async def test_a_permit_that_ran_out_after_the_horizon_is_still_held(store):
    limit, other = Limit("api", concurrency=1), store.queue("py-2")
    before = await store.ask(store.queue(lease=0.01), limit)
    await asyncio.sleep(0.03)
    assert (await store.ask(other, limit, horizon_ms=before.now_ms - 1000)).jobs == []
    assert len((await store.ask(other, limit)).jobs) == 1


async def test_a_permit_can_be_kept_for_code_that_outlives_its_lease(store):
    limit, holder = Limit("api", concurrency=1), store.queue("py-2")
    held = permits((await store.ask(store.queue(lease=0.01), limit)).jobs)
    await asyncio.sleep(0.03)
    assert (await store.ask(holder, limit, kept=held)).jobs == []
    assert len((await store.ask(holder, limit, kept=held, returned=held)).jobs) == 1


async def test_a_job_that_waits_to_run_again_goes_before_the_rest_of_its_queue(store):
    limit, busy, waiting = Limit("api", concurrency=1), store.queue(), store.queue("py-2")
    request = ResumeRequest(store.a, tuple((await store.ask(waiting, count=1)).jobs), (limit,))
    held = permits((await store.ask(busy, limit)).jobs)
    assert (await waiting.exchange([], [request], 1)).resumed == []

    assert (await store.ask(busy, limit, returned=held)).jobs == []

    resumed = (await waiting.exchange([], [request], 1)).resumed
    assert len((await store.ask(busy, limit, returned=permits(resumed))).jobs) == len(resumed) == 1


async def test_a_dead_workers_permits_come_back_with_its_jobs(store):
    limit = Limit("api", concurrency=2, rate="3/h")
    job, _ = (await store.ask(store.queue("py-dead"), limit)).jobs
    instance, started_ms, *_ = job.lease.decode().split(":")
    other = store.queue("py-2")

    assert await other.requeue_jobs_of(Holder(instance, int(started_ms))) == 2

    assert len((await store.ask(other, limit)).jobs) == 1  # both may have started


async def test_permits_that_came_in_a_lost_reply_are_returned(store):
    limit, queue = Limit("api", concurrency=2, rate="2/h"), store.queue()
    await store.ask(queue, limit)
    assert await queue.release_unknown([]) == 2
    assert len((await store.ask(queue, limit)).jobs) == 2


async def test_held_jobs_resume_in_order_as_permits_allow_and_may_ask_twice(store):
    queue = store.queue()
    jobs = tuple((await store.ask(queue, count=3)).jobs)
    request = ResumeRequest(store.a, jobs, (Limit("api", concurrency=2),))
    for _ in range(2):
        reply = await queue.exchange([], [request], 3)
        assert (reply.resumed, reply.jobs, reply.limited.keys()) == ([*jobs[:2]], [], {store.a})


async def test_a_worker_that_keeps_taking_its_permit_again_cannot_starve_another_queue(store):
    limit, greedy, other = Limit("api", concurrency=1), store.queue(), store.queue("py-2")
    jobs = (await store.ask(greedy, limit)).jobs
    waiting = asyncio.create_task(store.first_granted(other, limit, name=store.b))
    while jobs:
        await asyncio.sleep(0.1)
        jobs = (await store.ask(greedy, limit, returned=permits(jobs))).jobs
    assert len((await waiting)[0].jobs) == 1
    assert store.bus.waiting("a") > 0


async def test_workers_with_different_values_each_hold_their_own_against_the_shared_count(store):
    low, high = Limit("api", concurrency=2), Limit("api", concurrency=5)
    assert len((await store.ask(store.queue(), high, count=3)).jobs) == 3
    assert (await store.ask(store.queue("py-2"), low, name=store.b)).jobs == []


@on_servers  # where anything can be written
async def test_a_limit_that_cannot_be_read_lets_nothing_through_and_stops_nothing_else(store):
    store.site.spoil_limit("api")
    words = store.site.spoilt_limit_error
    queue, limit = store.queue(), Limit("api", concurrency=1)
    requests = [ClaimRequest(store.a, 1, (limit,)), ClaimRequest(store.b, 1)]
    reply = await queue.exchange([], requests, 2, (), LimitUpdates(charges={"api": 1}))
    assert [job.queue for job in reply.jobs] == [store.b]
    assert all(words in error for error in [*reply.errors, (await store.read(limit)).error])


async def test_a_delayed_job_is_not_claimed_before_its_time(store):
    queue = store.queue()
    first, *_ = (await store.ask(queue, count=60)).jobs
    began = time.monotonic()
    await queue.exchange([Settlement(Action.DELAY, first, delay=0.5)], [], 0)
    while not (reply := await store.ask(queue)).jobs:
        await asyncio.sleep(reply.empty[store.a])
    assert ([job.id for job in reply.jobs], time.monotonic() - began >= 0.5) == ([first.id], True)
