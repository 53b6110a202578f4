"""What a pool says of its autoscaler, and what a new leader remembers."""

import pytest

from durable_operator.model.objects import Key
from durable_operator.plugin.trace import steps_of
from tests.unit.controllers.world import seconds_until, settle

pytestmark = pytest.mark.looptime


def report(world):
    return world.pool()["status"]["autoscaler"]


async def serve(world, workers, seconds):
    await workers.begin()
    workers.rates["pool"] = 20
    world.put_pool(worker={"image": "good"}, concurrency=4, scaling={"idleTimeout": "auto"})
    await settle(seconds)


async def test_status_names_the_rule_and_counts_steps_and_pod_time(world, workers):
    await serve(world, workers, 20)
    assert "the safe rule, which" in report(world)["why"]
    await settle(160)
    workers.rates.clear()
    assert await seconds_until(lambda: not workers.all) < 30
    await settle()

    hour = report(world)["lastHour"]
    assert "did best of" in report(world)["why"]
    assert (hour["steps"], hour["onTimePercent"]) == (workers.steps_by_image["good"], 100)
    assert hour["workHours"] == pytest.approx(hour["steps"] * 0.1 / 4 / 3600, abs=0.001)
    assert hour["podHours"] == pytest.approx(190 / 3600, rel=0.2)
    assert report(world)["lastDay"] == hour


async def test_a_new_leader_goes_on_with_what_was_learned_until_the_target_changes(world, workers):
    await serve(world, workers, 180)
    before = report(world)

    await world.change_leader()
    await settle(10)

    after = report(world)
    assert after["asOf"] > before["asOf"]
    assert (after["rule"], "did best of" in after["why"]) == (before["rule"], True)
    assert after["lastDay"]["steps"] >= before["lastDay"]["steps"]

    world.put_pool(worker={"image": "good"}, concurrency=4, scaling={"targetWait": "5m"})
    await settle(35)
    assert "the safe rule, which" in report(world)["why"]


async def test_the_leader_keeps_the_traffic_for_a_trace(world, workers):
    await serve(world, workers, 60)
    key = Key.of(world.pool())

    steps = list(steps_of(list(world.manager.pools.traffic.of(key))))

    assert len(steps) == pytest.approx(1200, rel=0.05)
    assert steps[-1].arrival == pytest.approx(60, abs=3)
    assert {round(step.duration, 3) for step in steps} == {0.1}
