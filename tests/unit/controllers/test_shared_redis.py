"""Each namespace's database and quota, through new leaders, upgrades and restores."""

from base64 import b64decode

import pytest
from prometheus_client import generate_latest
from rich.console import Console, Group

from durable_operator.api.broker import UnservedQueue
from durable_operator.brokers.occupancy import BrokerUsage, MemoryUse
from durable_operator.brokers.status import Denial
from durable_operator.cluster.client import BROKERS, NAMESPACES, SECRETS
from durable_operator.model.objects import DATABASE_LABEL, Key
from durable_operator.model.problems import Problem
from durable_operator.plugin.namespaces import describe_broker
from tests.support.objects import as_restored
from tests.unit.controllers.test_engines import grant, login, put_grants, warnings
from tests.unit.controllers.world import HOME, settle

pytestmark = pytest.mark.looptime
SELF_SERVICE = {"namespaces": [], "selfService": {"namespaceSelector": {}}}


@pytest.fixture
def world(world):
    world.redis.facts = {"databases": 16}
    return world


def database(world, secret):
    found = world.get(SECRETS, secret)
    return found and int(b64decode(found["data"]["db"]))


def status(world):
    return world.get(BROKERS, "default")["status"]


def restore(world, resource, key):
    body = world.api.objects[resource][key]
    world.api.remove(resource, key)
    world.api.store(resource, as_restored(body))


async def test_only_a_new_namespace_with_an_engine_secret_gets_a_spare_database(world):
    world.redis.facts, world.redis.with_keys = {"databases": 5}, {"old"}
    await world.begin()  # which grants default, with no engine Secret
    world.put_broker("other", prefix="other", namespaces=[grant("neighbour")])
    await settle()
    names = ("default", "old", "a", "b", "c")
    world.put_pool(namespace="a")
    await put_grants(world, grant("pinned", database=3), *map(grant, names))

    found = [database(world, f"engine-{name}") for name in ("neighbour", "pinned", *names)]
    assert found == [4, 3, 0, 0, 2, 1, 0]
    assert (database(world, "pool-redis"), world.reason()) == (2, "Idle")
    assert "+select|2" in world.redis.users[login(world, "a")[0]].rights


@pytest.mark.parametrize("survivor", ["status", "secret", "register"])
async def test_a_database_is_kept_if_any_one_record_of_it_survives(world, survivor):
    await world.begin()
    await put_grants(world, grant("a"), grant("b"))
    await put_grants(world, grant("b"))
    await world.stop_leader()

    if survivor != "status":
        restore(world, BROKERS, Key("", "default"))
    restore(world, SECRETS, Key(HOME, "engine-b"))
    if survivor != "secret":
        world.delete(SECRETS, "engine-b")
    if survivor != "register":
        world.redis.register.clear()
    world.start_leader()
    await settle()

    assert database(world, "engine-b") == 14


async def test_a_tenant_cannot_choose_its_database_with_a_label(world):
    await world.begin()
    await put_grants(world, grant("a"))
    copied = as_restored(world.get(SECRETS, "engine-a"))
    copied["metadata"]["name"] = "engine-b"
    labels = copied["metadata"]["labels"]
    labels[DATABASE_LABEL] = labels[DATABASE_LABEL].replace("15-", "3-")
    world.api.store(SECRETS, copied)
    await put_grants(world, grant("a"), grant("b"))
    assert database(world, "engine-b") == 14


@pytest.mark.parametrize("dropped", [["namespaces"], ["namespaces", "grantedNamespaces"], None])
async def test_an_upgrade_moves_and_refuses_no_namespace_even_with_no_keys(world, dropped):
    """The statuses are those of 0.1.1, of 0.1.0, and of a restore from either."""
    world.redis.facts = {}
    world.put_broker(namespaces=[grant()])
    world.put_pool()
    world.start_leader()
    await settle()
    await world.stop_leader()
    template, secret = world.template(), world.get(SECRETS, "engine-default")
    old = {k: v for k, v in status(world).items() if dropped and k not in dropped}
    world.api.store(BROKERS, world.get(BROKERS, "default") | {"status": old})
    if dropped:
        world.delete(SECRETS, "engine-default")
    world.redis.facts = {"databases": 16, "default_user_open": True}

    world.start_leader()
    await settle()

    assert (world.template(), world.reason()) == (template, "Idle")
    assert world.get(SECRETS, "engine-default")["data"] == secret["data"]


async def test_nothing_is_decided_for_a_new_namespace_while_redis_is_away(world):
    world.redis.is_up = False
    world.put_broker(namespaces=[grant()])
    world.put_pool()
    world.start_leader()
    await settle()
    assert (world.reason(), database(world, "engine-default")) == ("BrokerUnreachable", None)
    await world.change_leader()
    world.redis.is_up = True
    await settle()
    assert (world.reason(), database(world, "engine-default")) == ("Idle", 15)


@pytest.mark.parametrize(
    ("how", "databases", "expected"),
    [("remade", 16, 14), ("restored", 16, 15), ("selected again", 16, 15), ("remade", 1, None)],
)
@pytest.mark.parametrize("is_watched", [True, False])
async def test_a_self_service_namespace_has_only_its_own_jobs(
    world, how, databases, expected, is_watched
):
    world.redis.facts = {"databases": databases}
    await world.begin()
    world.put_broker(**SELF_SERVICE)
    await settle()
    world.redis.with_keys = {HOME} if databases == 1 else set()
    body = world.api.objects[NAMESPACES][Key("", HOME)]
    if not is_watched:
        await world.stop_leader()

    world.api.remove(NAMESPACES, Key("", HOME))
    world.delete(SECRETS, "durable-engine")
    await settle()
    again = {"remade": {"metadata": {"name": HOME}}, "restored": as_restored(body)}
    world.api.store(NAMESPACES, again.get(how, body))
    await world.change_leader()

    assert database(world, "durable-engine") == expected
    assert ["--database 15" in x for x in world.events("NamespaceRemade")] == [True] * (
        expected == 14
    )
    if expected is None:
        assert "kubectl durable purge shop" in warnings(world, "NamespaceRefused")[0]
        world.redis.with_keys = set()
        await settle()
        assert database(world, "durable-engine") == 0


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"eviction_policy": "allkeys-lfu"}, "maxmemory-policy allkeys-lfu"),
        ({"default_user_open": True}, "default user has no password"),
    ],
)
async def test_an_unsafe_redis_keeps_its_namespaces_and_gets_no_new_one(world, facts, cause):
    await world.begin("pool")
    world.redis.facts = facts
    await settle()
    await put_grants(world, grant(), grant("new"))
    world.put_pool("late", namespace="new")
    await world.change_leader()

    assert (world.reason(), world.reason("late")) == ("Idle", "NamespaceNotGranted")
    assert cause in world.condition("late")["message"]
    assert (status(world)["grantedNamespaces"], world.users("late")) == (["default"], [])

    world.redis.facts = {"eviction_policy": "volatile-lru"}
    await settle()
    assert world.reason("late") == "Idle"


async def test_a_held_namespace_is_shown_everywhere_and_a_new_leader_keeps_it_held(world):
    await world.begin("pool")
    await put_grants(world, grant(), grant("calm"))
    world.put_pool("calm", namespace="calm")
    queue = UnservedQueue(namespace="default", name="pol", database=0, waiting=7, nearest="pool")
    usage = {"memory": MemoryUse(used=2**29, maximum=2**30), "unserved": (queue,)}
    usage["bytes_by_namespace"] = {"default": 2**28, "calm": 2**10}
    keys = ("bull:durable-tasks-pol:id", "bull:durable-taskgroup:id")
    denials = tuple(Denial(user=login(world)[0], what="key", name=key) for key in keys)

    def can_add(name="default", prefix="durable"):
        return f"~bull:{prefix}-tasks-*:*" in world.redis.users[login(world, name)[0]].rights

    world.redis.activity = {"usage": BrokerUsage(over_quota={"default"}, **usage)}
    await settle()
    world.redis.activity = {"denials": denials}  # the new leader has not measured yet
    await world.change_leader()

    assert (can_add(), can_add("calm", "durable-calm")) == (False, True)
    reasons = [world.reason(name, "OverQuota") for name in ("pool", "calm")]
    assert (reasons, world.reason("default", "OverQuota", BROKERS)) == (
        ["OverQuota", None],
        "OverQuota",
    )
    assert len(world.events("OverQuota")) == 2  # the broker's and the pool's
    assert warnings(world, "AccessDenied") == []
    assert "The nearest name that is served is pool." in warnings(world, "QueueUnserved")[0]
    metrics = generate_latest(world.metrics.registry).decode()
    for name, value in (("over_quota", 1.0), ("used_bytes", "2.68"), ("unserved_jobs", 7.0)):
        assert f'namespace_{name}{{broker="default",engine_namespace="default"}} {value}' in metrics
    with (console := Console(width=100)).capture() as printed:
        console.print(Group(*describe_broker("default", status(world), {"default"})))
    words = " ".join(printed.get().split())
    for part in ("uses 512Mi of 1Gi", "default 0 256Mi shared over quota", "pol default 0 7 pool"):
        assert part in words
    assert "calm" not in words

    world.redis.activity = {"usage": BrokerUsage(**usage)}
    await settle()
    assert (can_add(), world.reason("pool", "OverQuota")) == (True, None)


async def test_a_redis_that_refuses_writes_is_not_ready_and_its_pools_still_wake(world):
    await world.begin("pool")
    world.redis.activity = {"write_refusal": Problem(reason="WritesRefused", message="Full.")}
    world.send()
    await settle()
    ready = world.condition("default", of=BROKERS)
    assert (ready["status"], ready["reason"], world.replicas()) == ("False", "WritesRefused", 1)
    assert world.reason("pool", "WritesFailing") == "WritesRefused"
