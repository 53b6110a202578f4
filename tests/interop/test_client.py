"""The Dispatcher and the Client, with the real Node code at the other end."""

import asyncio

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


async def test_a_tenant_starts_follows_and_reads_a_run_on_the_real_engine(server, node_peer):
    assert node_peer("control-plane.mjs", server.port).stdout.readline() == "serving\n"
    async with Client(server.url, partition="acme") as client, client.events() as events:
        for run_id in ("first", "first", "second"):
            await client.start_run("child", {"n": 1}, run_id=run_id, tags=["x"])
        async for event in events:
            if (event["type"], event["runId"]) == ("run.completed", "second"):
                break

        run = await client.get_run("second")
        assert (run["namespace"], run["tags"]) == ("acme", ["x"])
        assert run["output"] == {"input": {"n": 1}, "executions": 2}
        assert await client.get_run("none") is None
        with pytest.raises(RequestFailed, match="cannot cancel") as refusal:
            await client.cancel("first")
        assert refusal.value.code == "unsupported"
