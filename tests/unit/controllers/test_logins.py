"""A login lasts while its pods drain, and no pod can bring one back."""

import pytest

from durable_operator.cluster.client import BROKERS, PODS, POOLS, SECRETS
from tests.unit.controllers.world import HOME, ROLLING, Redis, seconds_until, settle

pytestmark = pytest.mark.looptime

# Each ends the login that the pool's first pods have.
ENDINGS = {
    "the grant is withdrawn": lambda world: world.put_broker(namespaces=[]),
    "the prefix changes": lambda world: world.put_broker(prefix="other"),
    "the pool is deleted": lambda world: world.delete(POOLS),
    "the password is rotated": lambda world: world.rotate(),
    "the step is removed": lambda world: world.put_pool(steps=["other"], rollout=ROLLING),
}
STILL_GRANTED = ["the password is rotated", "the step is removed"]
each_ending = pytest.mark.parametrize("end", ENDINGS.values(), ids=ENDINGS)


def first_login(world):
    """Returns the pool's template, and a test of whether the login in it works."""
    (first,) = world.users()

    def works():
        return any(
            {*first.passwords, *first.rights} <= {*user.passwords, *user.rights}
            for user in world.users()
        )

    return world.template(), works


async def pool_with_a_pod(world):
    await world.begin("pool")
    template, works = first_login(world)
    world.put_pod("old", template)
    await settle()
    return template, works


async def pool_that_awaits_a_pod(world):
    await world.begin("pool")
    world.send()
    await seconds_until(world.replicas)
    return first_login(world)


@each_ending
@pytest.mark.parametrize("new_leader", [False, True])
async def test_a_login_lasts_until_its_pods_are_gone_and_is_then_gone_for_good(
    world, end, new_leader
):
    template, works = await pool_with_a_pod(world)
    bystander = {"metadata": template["metadata"] | {"annotations": {}}}
    world.put_pod("made-earlier", bystander)
    end(world)
    await (world.change_leader() if new_leader else settle())
    assert works()

    world.delete(PODS, "old")
    assert await seconds_until(lambda: not works()) < 1
    world.put_pod("by-hand", template)
    world.put_pod("made-earlier", template)
    await settle()
    assert not works()
    await world.change_leader()
    assert not works()


@pytest.mark.parametrize("ending", STILL_GRANTED)
async def test_a_pod_that_kubernetes_makes_late_from_the_old_template_has_its_login(world, ending):
    template, works = await pool_that_awaits_a_pod(world)
    ENDINGS[ending](world)
    await settle()
    assert world.template() != template

    world.put_pod("late", template)
    await settle(60)

    assert works()
    world.delete(PODS, "late")
    assert await seconds_until(lambda: not works()) < 1


@pytest.mark.parametrize("ending", ENDINGS)
async def test_only_a_login_that_is_still_granted_waits_for_a_late_pod(world, ending):
    seconds = 30 if ending in STILL_GRANTED else 0
    _, works = await pool_that_awaits_a_pod(world)
    ENDINGS[ending](world)
    assert seconds <= await seconds_until(lambda: not works()) < seconds + 1


@each_ending
async def test_a_draining_pod_gets_its_login_back_when_redis_loses_its_users(world, end):
    _, works = await pool_with_a_pod(world)
    end(world)
    await settle()
    world.redis.users.clear()
    assert await seconds_until(works) < 1


@each_ending
async def test_a_new_leader_that_cannot_reach_redis_takes_no_login_from_a_draining_pod(world, end):
    _, works = await pool_with_a_pod(world)
    await world.stop_leader()
    end(world)
    world.redis.is_up = False
    await world.change_leader()
    world.redis.is_up = True
    for _ in range(50):
        await settle(0.1)
        assert works()
    world.delete(PODS, "old")
    assert await seconds_until(lambda: not works()) < 1


@pytest.mark.parametrize("ending", list(ENDINGS)[:3])
async def test_a_withdrawn_login_is_not_handed_on_to_a_later_pod(world, ending):
    template, works = await pool_with_a_pod(world)
    ENDINGS[ending](world)
    await settle()
    world.put_pod("by-hand", template)
    await settle()
    world.delete(PODS, "old")
    assert await seconds_until(lambda: not works()) < 1


@pytest.mark.parametrize("ending", list(ENDINGS)[:3])
async def test_a_pod_that_never_leaves_keeps_a_withdrawn_login_only_for_a_drain(world, ending):
    await world.begin()
    world.put_pool(worker={"drainTimeout": "1m"}, scaling={"idleTimeout": "0s"})
    await settle()
    world.put_pod("old", world.template())
    await settle()
    ENDINGS[ending](world)

    def has_old_queue():
        return any("~bull:durable-tasks-pool:*" in user.rights for user in world.users())

    assert 180 <= await seconds_until(lambda: not has_old_queue()) < 182


@pytest.mark.parametrize("new_leader", [False, True])
async def test_no_login_is_made_on_a_server_that_may_be_another_brokers(world, new_leader):
    await world.begin("pool")
    world.servers["second:6379"] = second = Redis("two")
    world.redis.is_up = False
    await settle()
    secret = {"namespace": HOME, "name": "engine"}
    grant = {"name": "default", "allowFrom": [HOME], "engineSecret": secret}
    world.put_broker("second", redis={"url": "redis://second"}, namespaces=[grant])
    world.put_pool("new", broker="second")
    await (world.change_leader() if new_leader else settle())

    assert "the server of default has not identified itself" in world.condition("new")["message"]
    assert (second.users, world.get(SECRETS, "engine"), world.replicas("new")) == ({}, None, None)

    world.redis.is_up = True
    assert await seconds_until(lambda: world.reason("new") == "Idle") < 2

    world.redis.is_up, users = False, dict(second.users)
    await world.change_leader()
    second.waiting["bull:durable-tasks-new:"] = 1
    assert await seconds_until(lambda: world.replicas("new")) < 0.5
    assert second.users == users


async def test_a_broker_moved_to_an_unidentified_server_takes_no_login_with_it(world):
    await world.begin("pool")
    world.servers |= {"second:6379": Redis("two"), "alias:6379": (alias := Redis(None))}
    world.put_broker("second", redis={"url": "redis://second"})
    world.put_pool("new", broker="second")
    await settle()
    world.put_pod("pod", world.template("new"))

    world.put_broker("second", redis={"url": "redis://alias"})
    await settle()

    assert (alias.users, world.replicas("new")) == ({}, 0)
    assert world.get(BROKERS, "second")["status"]["grantedNamespaces"] == []
