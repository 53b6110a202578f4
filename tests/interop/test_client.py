"""The Dispatcher and the Client, with the real Node code at the other end."""

import asyncio
from collections import defaultdict

import pytest

from durable_pools.client import Client, Dispatcher, RequestFailed
from tests.support.waiting import until


@pytest.mark.parametrize(
    ("transport", "script"), [("bullmq", "worker.mjs"), ("adonis-queue", "adonis-worker.mjs")]
)
async def test_a_node_worker_runs_our_tasks_by_priority(server, node_peer, transport, script):
    results = asyncio.Queue()
    async with Dispatcher(server.url, transport=transport) as dispatcher:
        for priority in (1, 3, -2):
            await dispatcher.dispatch("echo", priority, priority=priority, run_id="run")
        node_peer(script, server.port, "durable", 1, "echo")
        consuming = asyncio.create_task(dispatcher.consume_results(results.put))
        outputs = [(await results.get()).output for _ in range(3)]
        consuming.cancel()
        await asyncio.wait([consuming])
    assert outputs == [3, 1, -2]


async def test_group_health_sees_a_node_worker(server, bus, node_peer):
    node_peer("worker.mjs", server.port, "durable", 3, "echo")
    until(bus.heartbeats)
    async with Dispatcher(server.url) as dispatcher:
        (worker,) = (await dispatcher.group_health("echo")).live_workers
    assert (worker.status["runtime"], worker.status["concurrency"]["limit"]) == ("node", 3)


async def run_to_its_end(client, events, run_id, workflow="child"):
    """The types of all the events until then, by run."""
    await client.start_run(workflow, {"n": 1}, run_id=run_id, tags=["x"])
    heard = defaultdict(list)
    async with asyncio.timeout(60):
        async for event in events:
            heard[event["runId"]].append(event["type"])
            if (event["type"], event["runId"]) == ("run.completed", run_id):
                break
    return heard


async def test_a_tenant_starts_follows_and_reads_a_run_on_the_real_engine(
    each_bullmq, server, nestjs
):
    async with (
        Client(server.url, namespace="staging", partition="acme") as client,
        client.events() as events,
    ):
        await run_to_its_end(client, events, "first")
        await client.start_run("child", run_id="first")
        await client.start_run("unknown", run_id="never")
        await run_to_its_end(client, events, "second")

        run = (await client.get_run("second"))["run"]
        assert (run["namespace"], run["tags"]) == ("acme", ["x"])
        assert run["output"] == {"input": {"n": 1}, "executions": 2}
        assert await client.get_run("never") is None
        with pytest.raises(RequestFailed, match="does not take the request signal") as refusal:
            await client.signal("first", "approve")
        assert refusal.value.code == "unsupported"


async def test_with_no_partition_events_are_those_of_the_runs_that_have_none(
    server, launch, nestjs
):
    launch("echo", namespace="staging")
    async with (
        Client(server.url, namespace="staging") as client,
        Client(server.url, namespace="staging", partition="acme") as tenant,
        client.events() as events,
        tenant.events() as tenants_events,
    ):
        await run_to_its_end(tenant, tenants_events, "theirs")
        heard = await run_to_its_end(client, events, "ours", "one-step")

        assert list(heard) == ["ours"]
        assert {"run.started", "step.completed"} < set(heard["ours"])
        with pytest.raises(RequestFailed, match="another tenant") as refusal:
            await client.cancel("theirs")
        assert refusal.value.code == "cross-tenant"


async def test_a_step_that_is_rerun_starts_each_child_once(server, launch, bus, nestjs):
    launch("ours.spawn", app="tests.apps.sdk:everything", namespace="staging", tenant=True)
    async with Client(server.url, namespace="staging") as client, client.events() as events:
        await run_to_its_end(client, events, "first")
        await client.start_run("spawning", ["a", "b"], run_id="parent")
        async with asyncio.timeout(60):
            async for event in events:
                if (event["type"], event["runId"]) == ("run.completed", "parent"):
                    break
        await run_to_its_end(client, events, "last")  # it is queued behind any other start
        assert (await client.get_run("last"))["run"]["output"]["executions"] == 4
