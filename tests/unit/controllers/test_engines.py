"""What the operator does for an engine: its logins, its channels, and its runs at zero pods."""

from base64 import b64decode

import pytest

from durable_operator.brokers.status import Denial
from durable_operator.cluster.client import BROKERS, SECRETS
from durable_operator.model.users import password_hash
from tests.unit.controllers.world import HOME, seconds_until, settle

pytestmark = pytest.mark.looptime


def grant(name="default", secret=None, **more):
    engine = {"namespace": HOME, "name": f"engine-{name}"} | (secret or {})
    return {"name": name, "allowFrom": [HOME], "engineSecret": engine, **more}


async def put_grants(world, *grants):
    world.put_broker(namespaces=list(grants))
    await settle()


def login(world, name="default"):
    data = world.get(SECRETS, f"engine-{name}")["data"]
    return tuple(b64decode(data[key]).decode() for key in ("username", "password"))


def works(world, given):
    user = world.redis.users.get(given[0])
    return user is not None and f"#{password_hash(given[1])}" in user.passwords


def warnings(world, reason):
    listed = world.get(BROKERS, "default")["status"].get("warnings", ())
    return [each["message"] for each in listed if each["reason"] == reason]


async def using(world, connected, idle):
    names = {"connected_users": connected, "idle_users": idle}
    world.redis.activity = {k: frozenset(user for user, _ in v) for k, v in names.items()}
    await settle()


@pytest.mark.parametrize("first_revision", [0, 7])
async def test_an_engines_old_login_lasts_until_only_a_newer_one_is_in_use(world, first_revision):
    await world.begin()
    logins = []
    for revision in range(first_revision, first_revision + 3):
        await put_grants(world, grant(secret={"revision": revision}))
        logins.append(login(world))
    old, skipped, new = logins
    assert old[0].endswith("_engine_default")  # as the last release named it, at any revision

    await using(world, [], logins)  # the engine is stopped
    world.redis.users.clear()
    await world.change_leader()
    assert (login(world), [works(world, each) for each in logins]) == (new, [True] * 3)
    assert (
        f"revision {first_revision} of the namespace default" in warnings(world, "OldLoginKept")[0]
    )

    await using(world, [old, new], [skipped])
    assert [works(world, each) for each in logins] == [True, False, True]
    await using(world, [new], [old])
    assert (list(world.redis.users), warnings(world, "OldLoginKept")) == ([new[0]], [])


@pytest.mark.parametrize("change", [{"revokeOld": True}, {"name": "moved"}])
async def test_an_old_login_can_be_ended_at_once(world, change):
    await world.begin()
    await put_grants(world, grant())
    old = login(world)
    await put_grants(world, grant(secret={"revision": 1} | change))
    assert not works(world, old)


async def test_a_denial_of_one_of_our_users_is_in_the_brokers_status(world):
    await world.begin()
    await put_grants(world, grant())
    user, _ = login(world)
    denials = (Denial(user=each, what="key", name="durable-new:1") for each in (user, "stranger"))
    world.redis.activity = {"denials": tuple(denials)}
    await settle()
    (message,) = warnings(world, "AccessDenied")
    assert f"the user {user} the key durable-new:1." in message


def holders(world, channel, namespace):
    """Whether the engine has it, whether the pool does, and whether the operator listens on it."""
    engine, (pool,) = world.redis.users[login(world, namespace)[0]], world.users()
    listened = {source.channel for source in world.redis.watches["pool"].backlog.sources}
    return [f"&{channel}" in engine.rights, f"&{channel}" in pool.rights, channel in listened]


async def test_a_partitions_channel_is_granted_until_a_namespace_has_that_name(world):
    await world.begin()
    await put_grants(world, grant())
    world.put_pool(partition="acme")
    await settle()
    template = world.template()
    assert holders(world, "durable-acme-control", "default") == [True] * 3

    await put_grants(world, grant(), grant("acme"))

    assert holders(world, "durable-acme-control", "default") == [False] * 3
    assert "Rename the partition acme" in warnings(world, "KeysWithheld")[0]
    assert (world.template(), works(world, login(world, "acme"))) == (template, True)


async def test_the_shared_channel_is_granted_only_on_request_and_if_no_namespace_has_it(world):
    await world.begin()
    world.put_pool(namespace="staging")
    asking = grant("staging", sharedControlChannel=True)
    for grants, is_held in (
        ([grant("staging")], False),
        ([asking], True),
        ([asking, grant()], False),
    ):
        await put_grants(world, *grants)
        assert holders(world, "durable-control", "staging") == [is_held] * 3
    assert "the channel durable-control" in warnings(world, "KeysWithheld")[0]


@pytest.mark.parametrize(
    ("image", "suspend", "is_beaten"),
    [("i", False, True), ("missing", False, False), ("i", True, False)],
)
async def test_waiting_steps_get_the_operators_beats_only_while_a_pod_is_coming(
    world, workers, image, suspend, is_beaten
):
    await workers.begin()
    workers.silent_seconds = 20
    world.put_pool(worker={"image": image}, suspend=suspend)
    await settle()
    world.send()
    await settle(10)
    assert world.redis.watches["pool"].beats_for == ("bull:durable-tasks-pool:",) * is_beaten
    await settle(20)
    assert world.redis.watches["pool"].beats_for == ()  # a pod that works sends them itself


@pytest.mark.parametrize("strategy", ["Rolling", "Guarded"])
async def test_each_new_image_of_a_workflows_pool_runs_once_to_give_its_versions(
    world, workers, strategy
):
    await workers.begin()
    rollout = {"strategy": strategy, "minJudgingTime": "5s", "maxJudgingTime": "10s"}
    for image in ("first", "second"):
        world.put_pool(workflows=["flow"], worker={"image": image}, rollout=rollout)

        def is_copied(image=image):
            key = getattr(world.redis.watches.get("pool"), "descriptor_key", None) or ""
            return any(x.image == image and key.endswith(f":py-{x.name}") for x in workers.all)

        await seconds_until(is_copied)
        assert await seconds_until(lambda: not workers.all) < 15

    started = list(workers.started)
    await world.change_leader()
    await settle(60)
    assert (workers.started, world.reason()) == (started, "Idle")


async def test_a_pools_capabilities_reach_its_pods(world):
    await world.begin()
    world.put_pool(capabilities=["gpu", "$(HOME)"])
    await settle()
    variables = world.template()["spec"]["containers"][0]["env"]
    assert {"name": "DURABLE_CAPABILITIES", "value": "$$(HOME),gpu"} in variables
