"""A pool's status keeps the names of its image's steps, for `kubectl durable doctor`."""

import pytest

from tests.unit.controllers.world import seconds_until, settle

pytestmark = pytest.mark.looptime


async def test_the_names_outlast_the_pods_and_the_leader_and_follow_the_image(world, workers):
    def put(image, pods):
        scaling = {"minReplicas": pods, "idleTimeout": "5s"}
        world.put_pool(worker={"image": image}, scaling=scaling, rollout={"strategy": "Rolling"})

    def names():
        return world.pool()["status"].get("imageSteps")

    await workers.begin()
    put("first", pods=1)
    await settle(10)
    put("first", pods=0)
    await seconds_until(lambda: not workers.all)
    await world.change_leader()
    await settle(10)
    assert names() == ["pool", "only-in-first"]

    put("second", pods=1)
    await settle(10)
    assert names() == ["pool", "only-in-second"]
