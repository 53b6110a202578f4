"""Whoever serves a queue keeps it."""

import pytest

from durable_operator.cluster.client import DEPLOYMENTS, POOLS, SECRETS
from tests.unit.controllers.world import ROLLING, seconds_until, settle

pytestmark = pytest.mark.looptime


@pytest.mark.parametrize("when", ["under one leader", "before a new one", "while there is none"])
async def test_an_edit_takes_no_live_pools_queue_and_the_edited_pool_goes_on(world, when):
    await world.begin("older", "younger")
    before = [(world.template(name), world.users(name)) for name in ("older", "younger")]

    if when == "while there is none":
        await world.stop_leader()
    world.put_pool("older", steps=["older", "younger"], worker={"image": "next"}, rollout=ROLLING)
    await settle()
    if when != "under one leader":
        await world.change_leader()

    assert (world.reason("older"), world.reason("younger")) == ("QueueConflict", "Idle")
    assert "Pool shop/younger already serves" in world.condition("older")["message"]
    assert [(world.template(name), world.users(name)) for name in ("older", "younger")] == before
    world.send("younger")
    await settle()
    assert (world.replicas("older"), world.replicas("younger")) == (0, 1)
    world.send("older")
    assert await seconds_until(lambda: world.replicas("older")) < 0.5

    world.delete(POOLS, "younger")
    assert await seconds_until(lambda: world.steps("older") == "older,younger") < 2


async def test_a_pool_keeps_what_it_serves_though_its_spec_has_given_that_up(world):
    await world.begin("a", "b")
    world.put_pool("a", steps=["b"])
    world.put_pool("c", steps=["a"])
    await world.change_leader()
    assert [world.reason(name) for name in "abc"] == ["QueueConflict", "Idle", "QueueConflict"]
    assert (world.steps("a"), world.get(DEPLOYMENTS, "c"), world.users("c")) == ("a", None, [])


@pytest.mark.parametrize("names", ["ab", "abc"])
async def test_pools_can_swap_their_steps(world, names):
    await world.begin(*names)
    swapped = names[1:] + names[0]
    for name, step in zip(names, swapped, strict=True):
        world.put_pool(name, steps=[step])
        await settle()
    assert "".join(map(world.steps, names)) == swapped
    assert {world.reason(name) for name in names} == {"Idle"}
    assert not [write for write in world.api.writes if write[0] == "delete"]


async def test_a_freed_queue_goes_to_the_oldest_pool_that_waits(world):
    await world.begin("holder")
    for name in "zma":
        world.put_pool(name, steps=["holder"])
        await settle()
    world.delete(POOLS, "holder")
    await settle()
    assert [world.reason(name) for name in "zma"] == ["Idle", "QueueConflict", "QueueConflict"]


async def test_a_pool_in_conflict_has_its_secret_repaired_and_its_password_rotated(world):
    await world.begin("pool", "other")
    world.put_pool(steps=["other"])
    await settle()
    secret, users = world.get(SECRETS, "pool-redis")["data"], world.users()

    world.delete(SECRETS, "pool-redis")
    await settle()
    assert world.get(SECRETS, "pool-redis")["data"] == secret

    world.rotate()
    await world.change_leader()
    assert world.get(SECRETS, "pool-redis")["data"]["password"] != secret["password"]
    assert not set(world.users()[0].passwords) & set(users[0].passwords)


async def test_an_old_template_put_back_by_hand_takes_no_queue_and_no_rights(world):
    await world.begin("pool", "other")
    old = world.get(DEPLOYMENTS)
    world.put_pool(steps=["next"], rollout=ROLLING)
    await settle()
    world.put_pool(steps=["other"], rollout=ROLLING)
    await settle()

    world.api.store(DEPLOYMENTS, old)
    world.put_pool("third", steps=["pool"])
    await settle()

    assert world.reason("third") == "Idle"
    assert "~bull:durable-tasks-pool:*" not in world.users()[0].rights


async def test_a_namespace_written_as_the_partition_wakes_a_pool_and_evicts_no_other(world):
    await world.begin()
    world.put_broker(namespaces=[{"name": "staging", "allowFrom": ["shop"]}])
    world.put_pool("plain", steps=["work"], namespace="staging")
    await settle()
    world.redis.waiting["bull:durable-staging-tasks-work@staging:"] += 1
    assert await seconds_until(lambda: world.replicas("plain")) < 0.5

    world.put_pool("doubled", steps=["work"], namespace="staging", partition="staging")
    await world.change_leader()
    assert "QueueConflict" not in (world.reason("plain"), world.reason("doubled"))
