"""A lock that someone holds on one job's row holds up only that job."""

import psycopg
import pytest

from durable_pools.queues.jobs import Action, ClaimRequest, LeaseOutcome
from tests.integration.stores import claim, settle
from tests.support.waiting import throughout, until
from tests.support.workers import LEASE


@pytest.mark.parametrize("action", Action)
async def test_the_other_settlements_and_the_claims_of_its_call_go_ahead(store, database, action):
    queue = store.queue()
    for _ in range(3):
        store.bus.dispatch("a")
    locked, free = await claim(queue, 2)
    waiting = store.result(locked, action)

    with psycopg.connect(database.admin_url) as other:
        other.execute("SELECT FROM queue_jobs WHERE id = %s FOR SHARE", [locked.id.decode()])
        reply = await queue.exchange([waiting, store.result(free)], [ClaimRequest(store.a, 1)], 1)
        assert (reply.outcomes, len(reply.jobs)) == ([LeaseOutcome.LOCKED, LeaseOutcome.DONE], 1)
        assert await settle(queue, waiting) == [LeaseOutcome.LOCKED]

    assert await settle(queue, waiting) == [LeaseOutcome.DONE]
    assert store.bus.result_count() == 2


def test_a_worker_with_one_slot_goes_on_and_runs_the_locked_job_once(
    launch, bus, journal, database
):
    worker, locked = launch("hold"), bus.dispatch("hold")
    until(journal.starts)
    with psycopg.connect(database.admin_url) as other:
        other.execute("SELECT FROM queue_jobs WHERE status = 'active' FOR UPDATE")
        journal.open()
        for _ in range(200):  # far more than one for each time that the settlement is sent
            bus.dispatch("hold")
        until(lambda: bus.result_count() == 200)
        throughout(1.5 * LEASE, lambda: worker.is_ready)

    assert bus.result(locked)["status"] == "completed"
    assert journal.starts(locked) == 1
    assert "another session has locked the row of job" in worker.log
    assert "trying again" not in worker.log


async def test_a_lease_that_ran_out_under_a_lock_is_left_for_its_worker_to_renew(store, database):
    store.bus.dispatch("a")
    (job,), sweeper = await claim(store.queue()), store.queue("py-2")
    store.bus.expire_lease("a", job.id)
    with psycopg.connect(database.admin_url) as other:
        other.execute("SELECT FROM queue_jobs FOR UPDATE")
        assert await store.sweep(sweeper) == (0, [])
    assert await store.sweep(sweeper) == (0, [])
    assert await store.sweep(store.queue("py-3")) == (1, [])  # which never saw the lock
