"""What the Queue does on PostgreSQL beyond the contract."""

import asyncio
import json

import psycopg
import pytest

from durable_pools.queues.errors import BrokerAuthFailed, BrokerError, BrokerUnsupported
from durable_pools.queues.jobs import Action, ClaimRequest, LeaseOutcome, Message, Settlement
from durable_pools.queues.postgres.connection import PostgresConnection
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.postgres.errors import NoConnectionsLeft
from durable_pools.wire.control import Ending
from durable_pools.wire.messages import Kind
from tests.integration.stores import claim, run_of, settle
from tests.support.waiting import until


@pytest.mark.parametrize("swept", [False, True])
async def test_counters_are_written_into_the_envelope_and_nothing_else_changes(store, swept):
    payload = '{"runId":"r","text":"\\u0000\\ud800","attempts":7,"stalledCount":9}'
    envelopes = [
        f'{{"id":"x","payload":{payload},"attempts":0,"createdAt":1767225600000,"priority":2}}',
        f'{{"attempts":0,"payload":{payload}}}',
        f'{{"payload": {payload}, "attempts": 0, "groupId": "g"}}\n',
    ]
    for text in envelopes:
        store.bus.insert(store.a, text)
    queue = store.queue(max_stalls=5)
    for _ in range(2):
        for job in await claim(queue, 3):
            if swept:
                store.bus.expire_lease("a", job.id)
            else:
                await settle(queue, Settlement(Action.RELEASE, job))
        await store.sweep(queue)

    counter = {"stalledCount" if swept else "attempts": 2}
    after = [json.loads(job.data) for job in await claim(queue, 3)]
    assert sorted(after, key=len) == sorted((json.loads(e) | counter for e in envelopes), key=len)


async def test_a_row_that_another_session_has_locked_holds_up_nothing(store, database):
    runs, queue = [store.bus.dispatch("a") for _ in range(2)], store.queue()
    (job,) = await claim(queue)
    with psycopg.connect(database.admin_url) as other:
        other.execute("SELECT FROM queue_jobs FOR UPDATE")
        assert (await queue.renew([job])).outcomes == [LeaseOutcome.DONE]
        reply = await queue.exchange([], [ClaimRequest(store.a, 1)], 1)
        assert (reply.jobs, list(reply.empty)) == ([], [store.a])  # so that it is not a busy loop
    assert [run_of(job) for job in await claim(queue)] == runs[1:]


async def test_a_silent_connection_is_given_up_and_replaced(store):
    run, proxy = store.bus.dispatch("a"), store.proxy()
    queue = store.queue(port=proxy.port, lease=1)
    await queue.release_unknown([])
    proxy.go_silent()
    with pytest.raises(BrokerError, match="gave no answer in 2s"):
        await claim(queue)
    assert [run_of(job) for job in await claim(queue)] == [run]


async def test_a_call_to_a_silent_server_can_be_cancelled_at_once(store):
    proxy = store.proxy()
    queue = store.queue(port=proxy.port)
    await claim(queue)
    proxy.go_silent()
    async with asyncio.timeout(4):  # psycopg alone would take five seconds, or for ever
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.05):
                await claim(queue)


async def test_a_wrong_password_and_a_wrong_encoding_are_named(database, postgres):
    database("CREATE DATABASE latin TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'")
    for url, error, message in (
        (postgres.url("postgres", "worker:hunter2"), BrokerAuthFailed, "refused user worker"),
        (postgres.url("latin"), BrokerUnsupported, "encoding LATIN1"),
    ):
        with pytest.raises(error, match=message) as raised:
            await PostgresConnection(Database.parse(url)).connect()
        assert "hunter2" not in str(raised.value)


async def test_step_events_keep_their_order_within_a_millisecond(store):
    queue, events = store.queue(), store.layout.queue(Kind.STEP_EVENT)
    for at in (0, 500):
        batch = [Message(Kind.STEP_EVENT, events, b"%d" % n) for n in range(at, at + 500)]
        await queue.exchange([], [], 0, batch)
    assert store.bus.messages("step-events") == list(range(1000))
    assert len(set(store.bus.rows(events, "pending", "score"))) == 1000


async def test_poison_jobs_that_one_sweep_has_no_room_for_are_left_for_the_next(store):
    queue = store.queue(max_stalls=0)
    for _ in range(3):
        store.bus.dispatch("a", "x" * 3 * 2**20)
        store.bus.expire_lease("a", (await claim(queue))[0].id)
    requeued, doomed = await store.sweep(queue)
    assert (requeued, len(doomed)) == (0, 3)


async def test_with_one_connection_left_leases_are_renewed_and_an_idle_worker_gives_it_up(
    store, database
):
    # The limit is for the whole server, on which an earlier test's connections may still be ending.
    until(lambda: not database("SELECT pid FROM pg_stat_activity WHERE usename = 'worker'"))
    database("ALTER ROLE worker CONNECTION LIMIT 1")
    try:
        store.bus.dispatch("a")
        queue = store.queue()
        jobs = await claim(queue)
        assert (await queue.renew(jobs)).outcomes == [LeaseOutcome.DONE]
        with pytest.raises(NoConnectionsLeft, match="too many connections for role"):
            await queue.renew([])
        await asyncio.to_thread(until, lambda: not database.worker_connections())
    finally:
        database("ALTER ROLE worker CONNECTION LIMIT -1")


async def test_the_server_allows_a_large_reply_its_time_on_a_slow_link(store):
    run, proxy = store.bus.dispatch("a", "x" * 24 * 2**20), store.proxy()
    proxy.bytes_a_second = 5 * 2**20
    jobs = await claim(store.queue(port=proxy.port, lease=1))  # whose calls get two seconds
    assert [run_of(job) for job in jobs] == [run]


async def test_a_record_of_ended_runs_that_nobody_tidies_expires(store):
    store.bus.dispatch("a")
    presence = store.presence()
    await presence.backlog.record([store.a], {"ended": Ending.from_score(2)})
    assert list(await presence.backlog.ended_runs(store.a)) == ["ended"]
    store.bus.sql("UPDATE {jobs} SET acquired_at = 1 WHERE strpos(id, ':ended:') > 0")
    await presence.advertise({"a": b"{}"}, b"{}")
    assert await presence.backlog.ended_runs(store.a) == {}
