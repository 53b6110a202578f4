"""Payloads are bound, and a worker that freezes while it sends one holds up nobody."""

import asyncio
import json
import tracemalloc

import psycopg
import pytest

from durable_pools.queues.errors import BrokerError
from durable_pools.queues.jobs import Action, LeaseOutcome, Message, Settlement
from durable_pools.queues.postgres.connection import PostgresConnection
from durable_pools.queues.postgres.payloads import Bindings, Payloads
from durable_pools.wire.messages import Kind
from tests.integration.stores import claim, settle
from tests.support.waiting import until


def activity(database, where):
    workers = "datname = current_database() AND usename = 'worker'"
    return database(f"SELECT query FROM pg_stat_activity WHERE {workers} AND {where}")


async def test_a_statement_that_times_out_shows_no_payload(store, database):
    queue = store.queue(lease=1)  # whose calls get two seconds
    for _ in range(2):
        store.bus.dispatch("a")
    done, failed = await claim(queue, 2)
    settlements = [store.result(done, output="private"), store.result(failed, Action.FAIL)]
    settlements[1].reason = "private"
    task = Message(Kind.TASK, store.b, b'{"input":"private"}')
    database(f"ALTER DATABASE {database.name} SET log_min_duration_statement = '50ms'")
    logged = len(database.server.log)

    with psycopg.connect(database.admin_url) as other:
        other.execute("LOCK queue_jobs IN SHARE MODE")  # as CREATE INDEX does
        call = asyncio.create_task(queue.exchange(settlements, [], 0, [task]))
        shown = await asyncio.to_thread(
            until, lambda: activity(database, "wait_event = 'relation'")
        )
        with pytest.raises(BrokerError):
            await call

    log = database.server.log[logged:]
    assert "DELETE FROM" in log
    assert "private" not in f"{shown}{log}"


async def test_a_large_result_of_small_records_takes_a_few_times_its_size(store):
    store.bus.dispatch("a")
    queue = store.queue()
    (job,) = await claim(queue)
    settlement = store.result(job, output=[{"a": "b'\\"}] * 100_000)
    tracemalloc.start()
    try:
        assert await settle(queue, settlement) == [LeaseOutcome.DONE]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * len(settlement.message.payload)
    assert store.bus.results() == [json.loads(settlement.message.payload)]


async def test_payloads_and_reasons_stay_with_their_own_jobs(store):
    queue, reasons = store.queue(), ["", "a\x1eb\0", "\ud800é", "NULL"]
    runs = [store.bus.dispatch("a") for _ in reasons]
    jobs = await claim(queue, len(runs))
    failures = [
        Settlement(Action.FAIL, job, None, why) for job, why in zip(jobs, reasons, strict=True)
    ]
    failures[2].message = store.result(jobs[2], output="\x1e").message
    await settle(queue, *failures)
    assert [why for _, why in store.bus.failed_in(store.a)] == ["", "a?b?", "?é", "NULL"]
    assert store.bus.results() == [{"runId": runs[2], "output": "\x1e"}]


async def test_a_worker_that_freezes_after_binding_has_no_lock_and_loses_its_connection(
    store, database, monkeypatch
):
    store.bus.dispatch("a")
    queue, send = store.queue(lease=1), PostgresConnection._send
    (job,) = await claim(queue)

    async def freeze(*arguments):
        assert activity(database, "state = 'idle in transaction'")
        database("DO $$BEGIN LOCK {jobs} NOWAIT; END$$")
        until(lambda: not database.worker_connections())
        return await send(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(PostgresConnection, "_send", freeze)
        with pytest.raises(BrokerError, match="cannot be reached"):
            await settle(queue, store.result(job))
    assert await settle(queue, store.result(job)) == [LeaseOutcome.DONE]


def test_a_worker_that_freezes_halfway_through_a_payload_has_no_lock_and_no_snapshot(database):
    bindings = Bindings()
    bindings.take_from({"small": Payloads([b"1"]), "large": Payloads([b"1" * 2**26])})
    with psycopg.connect(database.worker_url(), autocommit=True) as frozen:
        next(bindings.begin(frozen.pgconn, 10))  # which sends what the socket will take
        until(lambda: activity(database, "wait_event = 'ClientRead' AND query LIKE '%set_config%'"))
        assert activity(database, "state = 'active' AND backend_xmin IS NULL")
        database("DO $$BEGIN LOCK {jobs} NOWAIT; END$$")
        frozen.close()


async def test_a_worker_that_freezes_while_it_reads_a_large_job_loses_its_connection(
    store, database, monkeypatch
):
    monkeypatch.setattr("durable_pools.queues.postgres.connection._SLOW_BYTES_PER_SECOND", 2**30)
    store.bus.dispatch("a", "x" * 24 * 2**20)
    call = asyncio.create_task(claim(store.queue(lease=1)))
    while not activity(database, "wait_event = 'ClientWrite'"):
        assert not call.done()
        await asyncio.sleep(0)
    until(lambda: not database.worker_connections())  # which blocks the event loop
    with pytest.raises(BrokerError):
        await call
