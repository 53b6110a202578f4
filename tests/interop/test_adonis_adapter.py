"""Our worker beside the real @boringnode/queue 0.6 adapter, as the engine and as a rival."""

import json

import pytest

from durable_pools.queues.layouts import layout_of
from durable_pools.queues.redis.acl import SETINFO_RULE
from durable_pools.wire.names import Address
from tests.support.bus import now_ms
from tests.support.node import Adapter
from tests.support.sites import on_redis
from tests.support.waiting import throughout, until
from tests.support.workers import LEASE

ECHO, HOLD, RESULTS = "durable:tasks:echo", "durable:tasks:hold", "durable:results"


@pytest.fixture(params=["adonis-queue", "postgres"])
def bus(request, open_bus):
    return open_bus(request.param)


@pytest.fixture
def adapter(bus):
    with Adapter(bus.admin_url) as adapter:
        yield adapter


def take_beat(adapter, step_id):
    """An earlier step that took over a second has left more than one."""
    while (beaten := adapter.take("durable-a:heartbeats")["stepId"]) != step_id:
        assert beaten == "demo-echo@a:0"


@on_redis
def test_both_spellings_of_a_namespaces_queue_are_served_under_a_key_prefix(launch, server):
    launch("demo:echo", namespace="a", key_prefix="boringnode::queue::")
    with Adapter(server.url, "boringnode::queue::") as adapter:
        for group in ("demo-echo@a", "demo-echo"):
            adapter.dispatch(f"durable-a:tasks:{group}", "demo:echo", {"é": []}, group)
            result = adapter.take("durable-a:results")
            assert (result["stepId"], result["output"]) == (f"{group}:0", {"é": []})
            take_beat(adapter, f"{group}:0")


def test_a_node_sweep_spares_our_live_claim_and_recovers_our_dead_one(launch, adapter, journal):
    ours = launch("hold")
    adapter.dispatch(HOLD, "hold", None, "run")
    until(journal.starts)
    throughout(2 * LEASE, lambda: adapter.recoverStalledJobs(HOLD, LEASE * 1000, 3) == 0)
    ours.kill()
    until(lambda: adapter.recoverStalledJobs(HOLD, LEASE * 1000, 3))
    assert adapter.popFrom(HOLD)["stalledCount"] == 1


@on_redis
def test_a_node_workers_claim_is_left_until_its_own_threshold(launch, adapter, bus, server):
    adapter.dispatch(ECHO, "echo", 1, "run")
    job, key = adapter.popFrom(ECHO)["id"], f"{bus.queue('echo')}active"

    def age(minutes, **more):
        claim = {"workerId": "node-peer", "acquiredAt": now_ms() - minutes * 60_000, **more}
        server.client.hset(key, job, json.dumps(claim))

    age(29)
    launch("echo").ready()
    throughout(LEASE, lambda: not bus.results())
    age(1, leaseToken="node-peer:1")
    throughout(LEASE, lambda: not bus.results())
    age(3, leaseToken="node-peer:1")
    assert adapter.take(RESULTS)["output"] == 1


def test_a_rivals_dead_claim_and_its_retry_are_both_taken_up(launch, adapter):
    for run in ("abandoned", "retried"):
        adapter.dispatch(ECHO, "echo", run, run)
        job = adapter.popFrom(ECHO)
    adapter.retryJob(job["id"], ECHO, {"$date": now_ms() + 1500})
    launch("echo", peer_stall_threshold="1s")
    assert {adapter.take(RESULTS)["output"] for _ in range(2)} == {"abandoned", "retried"}
    assert adapter.sizeOf(ECHO) == 0


@on_redis
def test_they_share_a_backlog_and_each_step_has_one_result(launch, bus, server, journal, node_peer):
    launch("echo", concurrency=2, poll_interval_ms=200, idle_backoff_max=1).ready()
    node_peer("adonis-worker.mjs", server.port, "durable", 2, "echo")
    runs = []
    while not 0 < journal.starts() < bus.result_count() - 10:
        runs.extend(bus.dispatch("echo") for _ in range(200))
        until(lambda: bus.result_count() >= len(runs))
        assert len(runs) < 20_000
    assert sorted(result["runId"] for result in bus.results()) == sorted(runs)


@on_redis
def test_the_adapter_works_under_an_engines_rights(launch, server):
    rights = layout_of(Address("adonis-queue")).engine_rights()
    server.client.execute_command("ACL", "SETUSER", "engine", "on", ">x", *rights, SETINFO_RULE)
    launch("echo")
    with Adapter(server.url.replace("//", "//engine:x@")) as adapter:
        adapter.dispatch(ECHO, "echo", 1, "run")
        job = until(lambda: adapter.popFrom(RESULTS))
        adapter.renewJobs(RESULTS, [job["id"]])
        adapter.recoverStalledJobs(RESULTS, 60_000, 3)
        adapter.retryJob(job["id"], RESULTS)
        assert adapter.take(RESULTS)["output"] == 1
    assert server.client.acl_log() == []
