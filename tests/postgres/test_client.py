"""What is particular to the Dispatcher, the Client, `send` and `health` on PostgreSQL."""

import asyncio
import json

import pytest

from durable_pools.client import BrokerError, Client, Dispatcher
from tests.integration.test_client import answer, soon, tool
from tests.support.bus import now_ms
from tests.support.postgres_server import WORKER_KEYS
from tests.support.waiting import until


@pytest.fixture
def where(database):
    return {"transport": "adonis-queue", "database_url": database.worker_url()}


@pytest.fixture
async def dispatcher(server, where):
    async with Dispatcher(server.url, result_concurrency=3, **where) as dispatcher:
        yield dispatcher


@pytest.fixture
async def client(where):
    async with Client(partition="acme", **where) as client:
        yield client


async def test_without_redis_a_cancellation_is_refused_by_name(where):
    async with Dispatcher(**where) as dispatcher:
        with pytest.raises(BrokerError, match=r"cancellations .* give redis_url too"):
            await dispatcher.cancel("run")


async def test_without_redis_the_default_tenants_events_are_refused_by_name(where):
    async with Client(**where) as client:
        with pytest.raises(BrokerError, match="events travel over Redis"):
            async with client.events():
                pass


async def test_events_arrive_and_registrations_do_not_pile_up(client, bus):
    async with client.events() as events:
        await soon(lambda: bus.tell_tenant("acme", {"type": "run.completed"}))
        assert await anext(events) == {"type": "run.completed"}
        bus.tell_tenant("acme", {"type": "unread"})
    assert [each.get("withdraw") for each in bus.messages("inbox-registrations")] == [["acme"]]
    assert bus.sql("SELECT count(*) FROM {jobs}") == [(1,)]


async def test_a_connection_that_died_while_idle_loses_no_task(dispatcher, bus, database):
    await dispatcher.dispatch("echo")
    database("SELECT pg_terminate_backend(%s)", *database.worker_connections())
    await asyncio.sleep(0.6)  # for which a connection is trusted
    await dispatcher.dispatch("echo", priority=3)
    assert [
        json.loads(row[0]).get("priority") for row in bus.rows(bus.queue("echo"), "pending")
    ] == [
        2,
        None,
    ]


@pytest.mark.parametrize("adapter", ["database", "redis"])
async def test_health_shows_nodes_workers(where, server, database, adapter):
    status = {"runtime": "node", "concurrency": {"mode": "fixed", "limit": 4}, "inFlight": 1}
    for instance, life in (("node-1", 35_000), ("gone", -1)):
        row = f"durable-worker-heartbeat:mail:{instance}", json.dumps({"ts": 5, "status": status})
        database(f"INSERT INTO {WORKER_KEYS} VALUES (%s, %s, %s)", *row, now_ms() + life)
    async with Dispatcher(server.url, queue_adapter=adapter, **where) as dispatcher:
        (group,) = await dispatcher.health()
    assert [(group.group, w.instance_id, w.status) for w in group.live_workers] == [
        ("mail", "node-1", status)
    ]


def test_send_and_health_work_and_replies_that_nobody_takes_expire(launch, bus, where, database):
    answer(bus, "the-engines")
    assert "got no result in 0.1s" in tool(where, "send", "echo", "--timeout=100ms").stderr
    _, row = tool(where, "health").stdout.splitlines()
    assert row.split() == ["echo", "1", "1", "0", "0", "0", "no", "worker"]
    launch("echo", concurrency=8)

    assert "250 completed, 0 failed" in tool(where, "send", "echo", "--count=250").stdout
    assert [result["runId"] for result in bus.results()] == ["the-engines"]

    replies = "SELECT count(*) FROM {jobs} WHERE starts_with(queue, 'durable:durable-pools:')"
    assert database(replies) == [(1,)]
    database("UPDATE {jobs} SET acquired_at = 1 WHERE starts_with(id, 'durable:durable-pools:')")
    launch("other")
    until(lambda: database(replies) == [(0,)])


async def test_health_works_with_no_right_to_the_engines_table_of_workers(
    dispatcher, bus, database
):
    database(f"REVOKE ALL ON {WORKER_KEYS} FROM worker")
    bus.dispatch("mail")
    assert [(each.group, each.depth) for each in await dispatcher.health()] == [("mail", 1)]
