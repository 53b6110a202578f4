"""What every Queue must do, as queues/protocols.py describes it."""

import asyncio
import json
import math
import time

import pytest

from durable_pools.queues.errors import BrokerError
from durable_pools.queues.jobs import (
    Action,
    ClaimRequest,
    LeaseOutcome,
    Message,
    PeekRequest,
    Settlement,
)
from durable_pools.queues.readings import Query
from durable_pools.wire.messages import HEAD_BYTES, Kind
from tests.integration.stores import claim, run_of, settle
from tests.support.sites import in_memory_too, on_redis, on_servers

pytestmark = in_memory_too

DONE, GONE, TAKEN, REFUSED, _ = LeaseOutcome


async def test_jobs_are_claimed_by_priority_and_then_by_age(store):
    priorities = [1, 3, 1, 2, 3]
    runs = [store.bus.dispatch("a", priority=priority) for priority in priorities]
    queue = store.queue()
    jobs = await claim(queue, 2) + await claim(queue, 9)
    assert [runs.index(run_of(job)) for job in jobs] == [1, 4, 3, 0, 2]
    assert len({job.lease for job in jobs}) == 5
    assert {(job.queue, job.stalls, job.doomed) for job in jobs} == {(store.a, 0, None)}
    assert all(abs(job.enqueued_ms - time.time() * 1000) < 60_000 for job in jobs)


async def test_a_claim_tells_whether_the_job_was_claimed_before(store):
    store.bus.dispatch("a")
    first, second = store.queue(), store.queue("py-2")
    (job,) = await claim(first)
    assert not first.was_claimed_before(job)
    assert await settle(first, Settlement(Action.RELEASE, job)) == [DONE]
    (job,) = await claim(second)
    assert (second.was_claimed_before(job), job.stalls) == (True, 0)


async def test_max_jobs_is_shared_evenly_and_empty_queues_are_named(store):
    for group in "a" * 20 + "b" * 4:
        store.bus.dispatch(group)
    queue = store.queue()

    async def ask(a, b, max_jobs):
        reply = await queue.exchange(
            [],
            [ClaimRequest(store.a, a), ClaimRequest(store.b, b) if b else PeekRequest(store.b)],
            max_jobs,
        )
        queues = [job.queue for job in reply.jobs]
        return queues.count(store.a), queues.count(store.b), reply.empty

    peeked = await queue.exchange([], [PeekRequest(store.a), PeekRequest(store.b)], 9)
    assert (peeked.jobs, peeked.empty) == ([], {})
    assert await ask(9, 9, 5) == (3, 2, {})
    assert await ask(9, 9, 8) == (6, 2, {store.b: math.inf})
    assert await ask(2, 0, 9) == (2, 0, {store.b: math.inf})


async def test_a_delayed_job_is_claimed_only_once_it_is_due(store):
    later, soon = store.bus.dispatch("a", delay_ms=3_600_000), store.bus.dispatch("a", delay_ms=1)
    await asyncio.sleep(0.01)
    reply = await store.queue().exchange([], [ClaimRequest(store.a, 5)], 5)
    assert [run_of(job) for job in reply.jobs] == [soon] != [later]
    assert reply.empty == {store.a: pytest.approx(3600, abs=60)}


async def test_a_job_has_one_result_however_often_it_is_settled(store):
    run, queue = store.bus.dispatch("a"), store.queue()
    (job,) = await claim(queue)
    assert await settle(queue, store.result(job), store.result(job)) == [DONE, GONE]
    assert await settle(queue, store.result(job), store.result(job, Action.FAIL)) == [GONE, GONE]
    assert (await queue.renew([job])).outcomes == [GONE]
    assert store.bus.results() == [{"runId": run}]
    assert (store.bus.waiting("a"), store.bus.active("a")) == (0, 0)


async def test_each_settlement_of_a_mixed_batch_has_its_own_outcome(store):
    runs, queue = [store.bus.dispatch("a") for _ in range(5)], store.queue()
    jobs = await claim(queue, 5)
    await settle(queue, Settlement(Action.COMPLETE, jobs[2]))
    failure = store.result(jobs[1], Action.FAIL)
    failure.reason = "half a pair: \ud800"
    batch = [store.result(jobs[0]), failure, store.result(jobs[2])]
    batch += [Settlement(Action.RELEASE, jobs[3]), store.result(jobs[4])]

    assert await settle(queue, *batch) == [DONE, DONE, GONE, DONE, DONE]

    assert sorted(result["runId"] for result in store.bus.results()) == [*runs[:2], runs[4]]
    assert store.bus.failed("a") == [(jobs[1].data.decode(), "half a pair: ?")]
    assert [run_of(job) for job in await claim(queue, 5)] == [runs[3]]


async def test_thousands_of_jobs_go_in_one_call(store):
    queue, count = store.queue(), 9000
    payloads = [b'{"runId":"%d","seq":0,"stepId":"s"}' % number for number in range(count)]
    await queue.send(Message(Kind.TASK, store.a, payload) for payload in payloads)
    jobs = await claim(queue, count)
    assert [run_of(job) for job in jobs] == list(map(str, range(count)))
    assert (await queue.renew(jobs)).outcomes == [DONE] * count
    assert await store.sweep(queue) == (0, [])
    assert await settle(queue, *map(store.result, jobs)) == [DONE] * count
    assert (store.bus.result_count(), store.bus.active("a")) == (count, 0)


async def test_a_released_job_is_next_and_keeps_the_stalls_that_its_worker_counted(store):
    first, queue = store.bus.dispatch("a"), store.queue()
    store.bus.dispatch("a")
    (job,) = await claim(queue)
    job.stalls = 1
    assert await settle(queue, Settlement(Action.RELEASE, job)) == [DONE]

    # A renewal or a second release that was already on its way does not take the job again.
    assert (await queue.renew([job])).outcomes == [GONE]
    assert await settle(queue, Settlement(Action.RELEASE, job)) == [GONE]

    (again,) = await claim(store.queue("py-2"))
    assert (run_of(again), again.stalls, again.doomed) == (first, 1, None)


async def test_a_lease_that_ran_out_is_ours_until_another_worker_claims_the_job(store):
    store.bus.dispatch("a")
    ours, theirs = store.queue(), store.queue("py-2", max_stalls=5)
    (job,) = await claim(ours)
    assert await store.sweep(theirs) == (0, [])
    for outcome in (DONE, TAKEN):
        store.bus.expire_lease("a", job.id)
        assert await store.sweep(theirs) == (1, [])
        taken = await claim(theirs) if outcome is TAKEN else []
        assert (await ours.renew([job])).outcomes == [outcome]

    assert await settle(ours, store.result(job, output="ours")) == [TAKEN]
    assert await settle(theirs, store.result(*taken, output="theirs")) == [DONE]
    assert [result["output"] for result in store.bus.results()] == ["theirs"]


async def test_a_job_that_stalls_too_often_is_handed_over_to_be_failed(store):
    store.bus.dispatch("a")
    queue = store.queue()
    (job,) = await claim(queue)
    for stalls, doomed in ((1, None), (2, queue.stalled_too_often)):
        store.bus.expire_lease("a", job.id)
        (job,) = (await store.sweep(queue))[1] or await claim(queue)
        assert (job.stalls, job.doomed) == (stalls, doomed)
    assert await settle(queue, store.result(job, Action.FAIL)) == [DONE]


async def test_a_dead_workers_jobs_are_requeued_and_no_others(store):
    runs = [store.bus.dispatch("a") for _ in range(2)]
    await claim(store.queue("py-1"))
    await claim(store.queue("py-10"))
    (reading,) = await store.observer().read([Query(store.a)])
    dead = next(holder for holder in reading.holders if holder.instance == "py-1")

    assert await store.queue("operator").requeue_jobs_of(dead) == 1

    assert [(run_of(job), job.stalls) for job in await claim(store.queue(), 5)] == [(runs[0], 1)]


async def test_a_note_goes_with_its_job_however_the_job_comes_back(store):
    store.bus.dispatch("a")
    queue = store.queue(max_stalls=9)
    (job,) = await claim(queue)
    assert job.note == b""

    for job.note in (b"s0i1", b"s0a2"):
        assert (await queue.renew([job])).outcomes == [DONE]
    store.bus.expire_lease("a", job.id)
    assert await store.sweep(queue) == (1, [])
    (job,) = await claim(queue)
    assert (job.note, job.stalls) == (b"s0a2", 1)

    job.note, job.stalls = b"s0g1", 0
    assert await settle(queue, Settlement(Action.RELEASE, job)) == [DONE]
    await claim(queue)
    assert await queue.release_unknown([]) == 1
    await claim(queue)
    (reading,) = await store.observer().read([Query(store.a)])
    assert await queue.requeue_jobs_of(*reading.holders, b"o4") == 1
    (job,) = await claim(queue)
    assert (job.note, job.stalls) == (b"s0g1o4", 1)
    assert run_of(job) == "run-0"


async def test_a_note_that_is_changed_and_changed_back_is_stored_each_time(store):
    store.bus.dispatch("a")
    queue = store.queue()
    (job,) = await claim(queue)
    job.note = b"s0"
    await settle(queue, Settlement(Action.RELEASE, job))
    (job,) = await claim(queue)
    for job.note in (b"s0i1", b"s0"):
        await queue.renew([job])
    store.bus.expire_lease("a", job.id)
    await store.sweep(queue)
    assert (await queue.renew([job])).outcomes == [DONE]  # it is taken again, as with no note
    await queue.release_unknown([])
    assert [each.note for each in await claim(queue)] == [b"s0"]


async def test_a_worker_can_take_back_the_stall_that_doomed_a_job(store):
    store.bus.dispatch("a")
    queue = store.queue(max_stalls=0)
    (job,) = await claim(queue)
    store.bus.expire_lease("a", job.id)
    (job,) = (await store.sweep(queue))[1] or await claim(queue)
    assert job.doomed

    job.note, job.stalls = b"s0i1", 0
    assert await settle(queue, Settlement(Action.RELEASE, job)) == [DONE]

    assert [(each.stalls, each.doomed) for each in await claim(queue)] == [(0, None)]


@pytest.mark.parametrize("priority", [None, 2])
async def test_a_delayed_job_with_a_note_keeps_its_turn(store, priority):
    runs, queue = [store.bus.dispatch("a", priority=priority) for _ in range(4)], store.queue()
    plain, noted = await claim(queue, 2)
    noted.note = b"s0r1"
    await asyncio.sleep(0.005)  # so that they fall due after the last was queued
    await settle(queue, *(Settlement(Action.DELAY, job, delay=0.01) for job in (plain, noted)))
    await asyncio.sleep(0.02)
    assert [run_of(job) for job in await claim(queue, 4)] == [*runs[1:], runs[0]]


async def test_a_claim_whose_reply_was_lost_is_handed_back_with_no_stall(store):
    store.bus.dispatch("a")
    lost, proxy = store.bus.dispatch("a", "needle"), store.proxy()
    queue = store.queue(port=proxy.port)
    held = await claim(queue)
    proxy.lose_reply_with = b"needle"
    with pytest.raises(BrokerError):
        await claim(queue)

    assert await queue.release_unknown(held) == 1

    assert [(run_of(job), job.stalls) for job in await claim(queue, 5)] == [(lost, 0)]


async def test_a_result_that_is_refused_settles_nothing_and_claims_nothing(store):
    runs, queue = [store.bus.dispatch("a") for _ in range(3)], store.queue()
    settlements = [store.result(job) for job in await claim(queue, 2)]
    with store.bus.results_refused():
        reply = await queue.exchange(settlements, [ClaimRequest(store.a, 1)], 1)
    assert (reply.outcomes, reply.jobs) == ([REFUSED] * 2, [])
    assert [error.split()[0] for error in reply.errors] == [store.layout.queue(Kind.RESULT)]

    assert await settle(queue, *settlements) == [DONE] * 2
    assert store.bus.results() == [{"runId": run} for run in runs[:2]]


async def test_a_broken_queue_is_reported_and_holds_up_no_other(store):
    store.bus.break_queue("a")
    run = store.bus.dispatch("b")
    reply = await store.queue().exchange(
        [], [ClaimRequest(store.a, 1), ClaimRequest(store.b, 1)], 1
    )
    assert [run_of(job) for job in reply.jobs] == [run]
    assert [error.split()[0] for error in reply.errors] == [store.a]
    broken, sound = await store.observer().read([Query(store.a), Query(store.b)])
    assert (bool(broken.error), sound.error, sound.active) == (True, None, 1)


@on_redis  # a PostgreSQL whose disk is full takes no write at all
async def test_a_full_store_refuses_new_jobs_and_can_still_be_drained(store, server):
    run, queue = store.bus.dispatch("a"), store.queue()
    server.client.config_set("maxmemory", 1)
    with pytest.raises(BrokerError):
        await queue.send([Message(Kind.TASK, store.a, b"{}")])
    (job,) = await claim(queue, 2)
    assert (await queue.renew([job])).outcomes == [DONE]
    assert await settle(queue, store.result(job)) == [DONE]
    assert store.bus.results() == [{"runId": run}]


async def test_data_over_max_bytes_is_cut_and_one_call_carries_only_so_much(store):
    runs = [store.bus.dispatch("a", "x" * 3 * 2**20) for _ in range(3)]
    queue = store.queue(max_bytes=2**20)
    first, second = await claim(queue, 3), await claim(queue, 3)
    assert ([run_of(job) for job in first], [run_of(job) for job in second]) == (runs[:2], runs[2:])
    assert {(len(job.data), job.size > 3 * 2**20) for job in first} == {(HEAD_BYTES, True)}


@pytest.mark.parametrize("action", Action)
@on_redis  # PostgreSQL's column holds only text
async def test_a_job_id_need_not_be_text(store, action):
    store.bus.push_with_id(
        "a", b"\xff\x00\xfe", json.dumps({"runId": "r", "seq": 0, "stepId": "s"})
    )
    queue = store.queue()
    (job,) = await claim(queue)
    assert (job.id, job.label) == (b"\xff\x00\xfe", f"{store.a}\\xff\x00\\xfe")
    assert (await store.observer().read([Query(store.a)]))[0].active == 1
    store.bus.expire_lease("a", job.id)
    assert await store.sweep(queue) == (1, [])
    assert (await queue.renew([job])).outcomes == [DONE]
    has_result = action in (Action.COMPLETE, Action.FAIL)
    settlement = store.result(job, action) if has_result else Settlement(action, job, delay=60)
    assert await settle(queue, settlement) == [DONE]
    assert store.bus.active("a") == 0


@pytest.mark.parametrize("skew", [-3600, -25, 25, 3600])
async def test_leases_and_delays_are_judged_by_the_stores_clock(store, skew, monkeypatch):
    def set_clock(seconds_ahead):
        monkeypatch.setattr(time, "time_ns", lambda: real() + seconds_ahead * 10**9)

    for delay_ms in (0, 0, 20_000):
        store.bus.dispatch("a", delay_ms=delay_ms)
    right, wrong, real = store.queue(lease=20), store.queue("py-2", lease=20), time.time_ns
    await claim(right)

    set_clock(skew)
    reply = await wrong.exchange([], [ClaimRequest(store.a, 2)], 2)
    assert len(reply.jobs) == 1
    assert 0 < reply.empty[store.a] <= 20.2
    assert reply.now_ms == pytest.approx(real() / 1e6, abs=5000)
    assert await store.sweep(wrong) == (0, [])
    set_clock(0)
    assert await store.sweep(right) == (0, [])

    set_clock(skew)
    store.bus.expire_lease("a", reply.jobs[0].id)
    assert await store.sweep(wrong) == (1, [])


@on_servers
async def test_large_payloads_on_a_slow_link_cost_no_lease(store):
    """Each takes longer to cross than a lease lasts, and than a call may go without progress."""

    async def keep_renewing():
        while True:
            assert set((await queue.renew(held)).outcomes) <= {DONE, GONE}
            await asyncio.sleep(0.2)

    async def keep_sweeping():
        while True:
            assert await store.sweep(rival) == (0, [])
            await asyncio.sleep(0.2)

    large, proxy = "x" * 12 * 2**20, store.proxy()
    store.bus.dispatch("a", "bystander")
    store.bus.dispatch("a", large)
    queue, rival = store.queue(port=proxy.port, lease=3), store.queue("py-2")
    held = await claim(queue)
    proxy.bytes_a_second = 3 * 2**20
    async with asyncio.TaskGroup() as tasks:
        loops = [tasks.create_task(loop()) for loop in (keep_renewing, keep_sweeping)]
        held += await claim(queue)
        assert await settle(queue, store.result(held[1], output=large)) == [DONE]
        for loop in loops:
            loop.cancel()
    assert await settle(queue, store.result(held[0])) == [DONE]
    assert [result.get("output") for result in store.bus.results()] == [large, None]


async def test_a_waiting_worker_hears_of_a_job_and_can_leave_it_to_another(store):
    async def woken(queue):
        async with asyncio.timeout(3):
            while not (found := await queue.wait([store.a, store.b])):
                pass
        return found

    first, second = store.queue(), store.queue("py-2")
    waiting = asyncio.create_task(woken(first))
    store.bus.dispatch("b")
    assert store.b in await waiting
    await first.return_wakeups([store.b])
    assert store.b in await woken(second)


async def test_a_wait_can_be_interrupted(store):
    queue = store.queue(poll_interval=60)
    waiting = asyncio.create_task(queue.wait([store.a]))
    await queue.interrupt_wait()
    async with asyncio.timeout(3):
        assert not await waiting
