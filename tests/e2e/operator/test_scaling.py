"""What the operator reads from real queues, as shown by the replicas that it writes."""

import pytest

from tests.support.bus import BUSES, now_ms
from tests.support.waiting import throughout, until

KINDS = ("waiting", "prioritised", "due", "soon", "orphaned")


@pytest.mark.parametrize("transport", BUSES)
def test_each_kind_of_job_wakes_a_pool_and_a_far_future_one_does_not(
    new_tenant, operator, server, transport
):
    tenant = new_tenant(transport=transport)
    bus = tenant.bus
    for kind in (*KINDS, "far"):
        tenant.add_pool(kind, steps=[kind])
    for kind in (*KINDS, "far"):
        tenant.says("Idle", kind)

    bus.dispatch("far", delay_ms=3_600_000)
    bus.dispatch("waiting")
    bus.dispatch("prioritised", priority=3)
    bus.dispatch("due", delay_ms=1)
    due_ms = now_ms() + 11_000
    bus.dispatch("soon", delay_ms=11_000)
    bus.orphan("orphaned")

    until(lambda: tenant.replicas("soon"))
    assert now_ms() < due_ms
    until(lambda: [tenant.replicas(kind) for kind in KINDS] == [1] * len(KINDS))
    assert tenant.replicas("far") == 0
    events = until(lambda: [e for e in tenant.events("ScaledUp") if "waiting needs" in e])
    assert events == ["From 0 to 1 pods. waiting needs 1 pod: 1 waiting and 0 running."]


def test_a_paused_queue_wakes_nothing_until_it_is_resumed(tenant, server):
    server.client.hset(meta := f"{tenant.bus.queue('work')}meta", "paused", 1)
    tenant.bus.dispatch("work")
    tenant.add_pool()
    assert "work is paused" in tenant.says("QueuePaused", kind="ScalingLimited")
    assert tenant.replicas() in (0, None)
    server.client.hdel(meta, "paused")
    until(tenant.replicas)


def test_a_backlog_beyond_max_replicas_says_so_and_suspend_overrides_it(tenant):
    tenant.add_pool(scaling={"maxReplicas": 2})
    for _ in range(9):
        tenant.bus.dispatch("work")
    assert "more than 2 pods" in tenant.says("MaxReplicas", kind="ScalingLimited")
    until(lambda: tenant.replicas() == 2)

    tenant.edit_pool(suspend=True)
    tenant.says("Suspended", kind="ScalingLimited")
    until(lambda: tenant.replicas() == 0)
    tenant.edit_pool(suspend=False)
    until(lambda: tenant.replicas() == 2)


def test_nothing_shrinks_or_wakes_blind(tenant, operator, server):
    # These pods never start, and with no maximum that would in time earn the pool a spare one.
    tenant.add_pool(scaling={"idleTimeout": "0s", "maxReplicas": 3})
    tenant.add_pool("asleep", steps=["other"])
    for _ in range(3):
        tenant.bus.dispatch("work")
    until(lambda: (tenant.replicas(), tenant.replicas("asleep")) == (3, 0))

    with server.away():
        assert "cannot be reached" in tenant.says("BrokerUnreachable")
        with operator.stopped():
            pass
        until(lambda: operator.is_leader)
        throughout(3, lambda: (tenant.replicas(), tenant.replicas("asleep")) == (3, 0))
        assert "waiting" not in tenant.status()
    tenant.says("Idle", "asleep")
    assert tenant.replicas() == 3


def test_another_fleets_jobs_wake_nothing(tenant, server, journal, fleet):
    fleet(server.require_password(), tenant, "hold", concurrency=4)
    for _ in range(3):
        tenant.bus.dispatch("hold")
    until(lambda: journal.starts() == 3)
    tenant.add_pool(steps=["hold"])
    tenant.says("Idle")
    assert (tenant.status()["active"], tenant.replicas()) == (3, 0)


def test_an_adonis_workflow_pool_keeps_a_pod_and_says_why(new_tenant, operator):
    tenant = new_tenant(transport="adonis-queue")
    tenant.add_pool(workflows=["flow"])
    until(lambda: tenant.replicas() == 1)
    until(lambda: "refuse to start its workflows" in tenant.status().get("scalingReason", ""))


def test_a_pool_wakes_with_the_one_that_it_names(tenant):
    tenant.add_pool("next", steps=["next"], scaling={"wakeWith": ["pool"]})
    assert "names pool, but" in tenant.says("UnknownPool", "next", "WakeWithIgnored")
    tenant.add_pool()
    tenant.says("Idle")
    assert tenant.replicas("next") in (0, None)

    tenant.bus.dispatch("work")

    until(lambda: tenant.replicas("next") == 1)
    until(lambda: "recent work in pool" in tenant.status("next")["scalingReason"])


def test_old_results_say_that_the_engine_is_the_bottleneck(tenant, server):
    tenant.bus.push_to(results := tenant.bus.shared("results"), "{}")
    server.client.hset(f"{results}1", "timestamp", now_ms() - 60_000)
    tenant.add_pool(scaling={"minReplicas": 1})
    assert "engine is the bottleneck" in tenant.says("ResultsPilingUp", kind="EngineBehind")


def test_a_pools_series_go_with_it(tenant, operator, kube):
    tenant.add_pool()
    tenant.bus.dispatch("work")
    series = (
        f'durable_pool_waiting_jobs{{pool="pool",pool_namespace="{tenant.name}",step="work"}} 1'
    )
    until(lambda: series in operator.get("/metrics"))
    kube.delete("durableworkerpools", tenant.name, "pool")
    until(lambda: f'pool_namespace="{tenant.name}"' not in operator.get("/metrics"))
    kube.delete("durablebrokers", None, tenant.name)
    until(lambda: tenant.name not in operator.get("/metrics"))
