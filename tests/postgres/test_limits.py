"""What PostgreSQL's locks add to the contract of limits."""

import asyncio
import time

import pytest

from durable_pools import Limit
from durable_pools.queues.errors import BrokerError
from durable_pools.queues.jobs import ClaimRequest
from durable_pools.queues.postgres.limits.transaction import LimitTransaction
from tests.integration import test_limits_contract
from tests.support.waiting import until

store = test_limits_contract.store


async def test_workers_that_ask_at_once_and_name_limits_in_any_order_get_no_more_than_allowed(
    store,
):
    limits = Limit("x", concurrency=25), Limit("y", rate="30/h")
    workers = [store.queue(f"py-{number}") for number in range(8)]
    asks = (store.ask(each, *limits[:: (-1) ** n], count=4) for n, each in enumerate(workers))
    assert sum(len(reply.jobs) for reply in await asyncio.gather(*asks)) == 25


async def test_a_worker_that_freezes_with_a_limit_locked_loses_the_lock(store, monkeypatch):
    limit, decide = Limit("api", concurrency=1), LimitTransaction.decide

    def freeze(self, results):
        while store.bus.sql.worker_connections():
            time.sleep(0.05)
        return decide(self, results)

    with monkeypatch.context() as patch:
        patch.setattr(LimitTransaction, "decide", freeze)
        with pytest.raises(BrokerError, match="cannot be reached"):
            await store.ask(store.queue(), limit)
    assert len((await store.ask(store.queue("py-2"), limit)).jobs) == 1


async def test_limits_that_cannot_be_written_hold_back_only_their_own_queues(store):
    store.bus.sql("ALTER TABLE {jobs} ADD CHECK (id NOT LIKE '%:limit:%')")
    requests = [ClaimRequest(store.a, 1, (Limit("api"),)), ClaimRequest(store.b, 1)]
    reply = await store.queue().exchange([], requests, 2)
    assert ([job.queue for job in reply.jobs], [*reply.limited]) == ([store.b], [store.a])
    assert "check constraint" in reply.errors[0]


async def test_a_permit_that_ran_out_counts_again_once_its_job_is_renewed(store):
    limit, holder, other = Limit("api", concurrency=2), store.queue(), store.queue("py-2")
    jobs = (await store.ask(holder, limit, count=1)).jobs
    store.bus.sql("DELETE FROM {jobs} WHERE id = %s", jobs[0].lease.decode())
    await holder.renew(jobs)
    assert len((await store.ask(other, limit)).jobs) == 1


def test_a_limits_update_that_is_refused_is_reported_and_sent_again(launch, bus, journal, database):
    def permits():
        return database("SELECT id FROM {jobs} WHERE queue LIKE '%:limit:three'")

    run = bus.dispatch("few", "hold")
    worker = launch("few", app="tests.apps.flow:worker", lease_duration="10m")
    until(lambda: journal.starts() and permits())
    database("ALTER TABLE {jobs} ADD CONSTRAINT frozen CHECK (id NOT LIKE '%:limit:%') NOT VALID")
    journal.open()
    assert bus.result(run)["status"] == "completed"
    until(lambda: "frozen" in worker.log)
    assert permits()

    database("ALTER TABLE {jobs} DROP CONSTRAINT frozen")
    until(lambda: not permits())
