"""Pools that keep a pod while another pool has work."""

import pytest

from durable_operator.cluster import client
from durable_operator.model.objects import Key
from tests.unit.controllers.world import WORKER, seconds_until, settle

pytestmark = pytest.mark.looptime


def put(world, name, *others, idle="30s", **spec):
    world.put_pool(name, scaling={"wakeWith": list(others), "idleTimeout": idle}, **spec)


async def at_rest(world, *names):
    await seconds_until(lambda: all(world.reason(name) == "Idle" for name in names))


def why(world, name):
    return world.pool(name)["status"]["scalingReason"]


async def test_a_pipeline_starts_together_and_says_why(world, workers):
    await workers.begin()
    put(world, "first")
    put(world, "second", "first")
    put(world, "third", "first", "second")
    put(world, "after-third", "third")
    await at_rest(world, "first", "second", "third", "after-third")

    world.send("first", 50)

    assert await seconds_until(lambda: world.replicas("second") and world.replicas("third")) < 0.5
    await settle(60)
    assert [world.replicas(name) for name in ("second", "third", "after-third")] == [1, 1, 0]
    assert why(world, "third").endswith("wakeWith keeps a pod, because of recent work in first.")
    assert sum("wakeWith" in event for event in world.events("ScaledUp")) == 2


@pytest.mark.parametrize(("idle", "stays"), [("30s", 30), ("0s", 10), ("auto", 10)])
async def test_the_pod_stays_for_the_next_step_and_then_goes(world, workers, idle, stays):
    await workers.begin()
    put(world, "first", idle="1h")
    put(world, "second", "first", idle=idle)
    await at_rest(world, "first", "second")
    workers.rates["first"] = 2
    await settle(60)

    workers.rates["first"] = 0

    assert stays <= await seconds_until(lambda: not world.replicas("second")) < stays + 4
    assert world.replicas("first") == 1


async def test_a_cycle_goes_to_zero_and_a_new_leader_does_not_wake_it(world, workers):
    await workers.begin()
    put(world, "a", "a", "b")
    put(world, "b", "a")
    await at_rest(world, "a", "b")
    workers.rates["a"] = 0  # its queue is served, and gets no other job
    world.send("a")
    await seconds_until(lambda: world.replicas("b"))

    assert await seconds_until(lambda: not workers.all and not world.replicas("a")) < 40
    started = len(workers.started)
    await world.change_leader()
    await settle(60)
    assert len(workers.started) == started == 2


async def test_a_new_leader_keeps_the_pod(world, workers):
    await workers.begin()
    put(world, "after", "busy", idle="0s")
    put(world, "busy")
    world.send("busy")
    await settle(30)

    await world.change_leader()

    await settle(30)
    assert (world.replicas("after"), world.events("ScaledDown")) == (1, [])


async def test_a_suspended_pool_neither_wakes_nor_is_woken(world):
    await world.begin()
    put(world, "busy")
    put(world, "suspended", "busy", suspend=True)
    put(world, "after-suspended", "suspended")
    world.send("busy")
    world.send("suspended")
    await settle(20)
    assert [world.replicas(name) for name in ("suspended", "after-suspended")] == [0, 0]


async def test_a_name_is_reported_for_as_long_as_its_namespace_has_no_such_pool(world):
    await world.begin()
    world._put(client.POOLS, Key("elsewhere", "typo"), {"steps": ["x"], **WORKER})
    put(world, "first")
    put(world, "second", "first", "typo")
    await at_rest(world, "second")
    assert "names typo, but" in world.condition("second", "WakeWithIgnored")["message"]
    assert world.pool("second")["status"]["reason"] == "UnknownPool"

    put(world, "typo")
    await settle()
    assert world.condition("second", "WakeWithIgnored") == {}

    world.send("first")
    await seconds_until(lambda: world.replicas("second"))
    world.delete(client.POOLS, "first")
    await settle()
    assert "names first, but" in world.condition("second", "WakeWithIgnored")["message"]
    assert await seconds_until(lambda: not world.replicas("second")) < 40
