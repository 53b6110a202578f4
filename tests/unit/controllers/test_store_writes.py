"""How a pool shows a write that its store keeps refusing."""

import pytest

from durable_operator.model.problems import Problem
from durable_operator.reasons import Reason
from tests.unit.controllers.world import settle

pytestmark = pytest.mark.looptime


async def test_a_failing_write_is_a_condition_and_an_event_while_it_lasts(world, workers):
    await workers.begin()
    world.put_pool(worker={"image": "good"}, scaling={"minReplicas": 1})
    await settle(20)

    world.redis.write_problem = Problem(reason=Reason.STORE_WRITE_FAILED, message="It is full.")
    await settle(5)
    assert (world.reason(kind="WritesFailing"), world.reason()) == ("StoreWriteFailed", "Serving")
    assert world.events("StoreWriteFailed") == ["It is full."]

    world.redis.write_problem = None
    await settle(5)
    assert world.condition(kind="WritesFailing") == {}
