"""Whatever is wrong with one object is its own condition, and harms no other."""

import asyncio
import re

import pytest

from durable_operator.cluster.client import BROKERS, DEPLOYMENTS, POOLS, SECRETS, ApiError
from durable_operator.controllers import broker as broker_controller
from durable_operator.controllers import pool as pool_controller
from tests.unit.controllers.world import HOME, ROLLING, seconds_until, settle

pytestmark = pytest.mark.looptime

NEWEST = "\U000efff0"  # no Unicode has this yet, so it stands for one that only the server knows
TWICE = [{"name": "x", "ports": [{"name": "a"}]}, {"name": "x", "ports": []}]


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


async def assert_the_others_go_on(world):
    """There must be pools named good and doomed."""
    world.send("good")
    world.delete(POOLS, "doomed")
    assert await seconds_until(lambda: world.replicas("good")) < 0.5
    assert await seconds_until(lambda: not world.users("doomed")) < 1


@pytest.mark.parametrize(
    ("spec", "reason", "field"),
    [
        ({"podTemplate": {"spec": {"containers": TWICE}}}, "InvalidPodTemplate", "[1].ports"),
        ({"podTemplate": {"metadata": nested(40)}}, "InvalidSpec", "spec.podTemplate.metadata"),
        ({"partition": NEWEST}, "InvalidSpec", "spec.partition has the character U+EFFF0"),
        ({"scaling": {"maxReplicas": "many"}}, "InvalidSpec", "spec.scaling.maxReplicas"),
        (
            {"worker": {"resources": {"requests": {"limits": {"cpu": 1}}}}},
            "InvalidPodTemplate",
            "spec.worker.resources.requests.limits",
        ),
    ],
)
async def test_a_bad_pool_names_its_field(world, spec, reason, field):
    await world.begin("good", "doomed")
    world.put_pool("bad", **spec)
    await world.change_leader()

    assert (world.reason("bad"), world.pool("bad")["status"]["reason"]) == (reason, reason)
    assert field in world.condition("bad")["message"]
    assert len(world.events(reason)) == 1
    await assert_the_others_go_on(world)
    world.put_pool("bad")
    assert await seconds_until(lambda: world.reason("bad") == "Idle") < 2


@pytest.mark.parametrize(
    ("spec", "kind", "field"),
    [
        ({"redis": {"url": "redis://redis..infra"}}, "Ready", "spec.redis.url"),
        ({"redis": {"url": "redis://redis:99999"}}, "Ready", "spec.redis.url"),
        ({"redis": {"sentinel": {"addresses": ["."], "masterName": "m"}}}, "Ready", "addresses"),
        ({"prefix": NEWEST}, "Ready", "spec.prefix"),
        (
            {"transport": "adonis-queue", "namespaces": [{"name": "a", "keyPrefix": NEWEST}]},
            "Safe",
            "keyPrefix of a",
        ),
    ],
)
async def test_a_bad_broker_names_its_field(world, spec, kind, field):
    world.put_broker("bad", **spec)
    await settle()
    await world.begin("good", "doomed")

    status = world.get(BROKERS, "bad")["status"]
    assert world.condition("bad", kind, BROKERS)["status"] == "False"
    assert field in str(status)
    await assert_the_others_go_on(world)


async def test_a_pool_that_becomes_unreadable_keeps_its_pods_its_login_and_its_queue(world):
    await world.begin("pool")
    world.send()
    world.put_pool("rival", steps=["pool"])
    await settle()
    users = world.users()

    world.put_pool(partition=NEWEST)
    await world.change_leader()

    assert (world.reason(), world.replicas(), world.users()) == ("InvalidSpec", 1, users)
    assert world.reason("rival") == "QueueConflict"

    world.put_broker(namespaces=[])
    await settle()
    assert (world.replicas(), world.users()) == (None, [])


@pytest.mark.parametrize("kind", [POOLS, BROKERS])
async def test_an_unforeseen_exception_is_a_condition_and_is_retried_ever_more_slowly(
    world, monkeypatch, caplog, kind
):
    module, tries = pool_controller if kind is POOLS else broker_controller, []
    real = module.plan

    def plan(snapshot, *more):
        if (snapshot.pool if kind is POOLS else snapshot.broker).meta.key.name == "bad":
            tries.append(snapshot.now)
            raise ZeroDivisionError("hunter2")
        return real(snapshot, *more)

    await world.begin("good", "doomed")
    monkeypatch.setattr(module, "plan", plan)
    world.put_pool("bad") if kind is POOLS else world.put_broker("bad", prefix="other")
    await settle(60)

    message = world.condition("bad", of=kind)["message"]
    assert (world.reason("bad", of=kind), "hunter2" in message) == ("InternalError", False)
    assert (len(tries) < 20, caplog.text.count("cannot be reconciled")) == (True, 1)
    await assert_the_others_go_on(world)
    monkeypatch.setattr(module, "plan", real)
    await seconds_until(lambda: world.condition("bad", of=kind)["status"] == "True", most=12)


@pytest.mark.parametrize(
    ("status", "reason"), [(422, "InvalidPodTemplate"), (500, "WriteFailed"), (413, "WriteFailed")]
)
async def test_a_refused_write_is_a_condition_and_the_old_template_goes_on(world, status, reason):
    async def refuse(verb, plural, _key, body):
        if (verb, plural) == ("apply", "deployments") and "new" in str(body):
            raise ApiError(status, "the server's own words")

    await world.begin("pool")
    world.api.before_write, secret = refuse, world.get(SECRETS, "pool-redis")
    world.put_broker(namespaces=[{"name": n, "allowFrom": [HOME]} for n in ("default", "next")])
    world.put_pool(steps=["new"], namespace="next")
    await settle()
    world.api.writes.clear()
    await settle(300)

    assert (world.reason(), world.get(SECRETS, "pool-redis")) == (reason, secret)
    assert "the server's own words" in world.condition()["message"]
    assert 5 < len(world.api.writes) < 25
    world.send("pool")
    assert await seconds_until(world.replicas) < 0.5
    assert "~bull:durable-tasks-pool:*" in world.users()[0].rights

    world.api.before_write = None
    await seconds_until(lambda: world.steps() == "new", most=35)


async def test_writes_that_hang_delay_no_wake_up(world):
    async def hang(verb, plural, *_):
        if (verb, plural) != ("merge", "deployments"):
            await asyncio.sleep(15)
            raise ApiError(504, "a webhook did not answer")

    await world.begin("pool")
    world.api.before_write = hang
    for number in range(50):
        world.put_pool(f"p{number}")
    await settle()

    world.send()
    assert await seconds_until(world.replicas) < 0.5


async def test_it_outlasts_an_outage_of_the_api_server_and_loses_no_event(world):
    async def fail(*_):
        raise ApiError(0, "no answer")

    await world.begin("pool")
    world.api.before_write = fail
    world.send()
    await settle(300)
    world.api.before_write = None

    assert await seconds_until(lambda: world.replicas() and world.events("ScaledUp")) <= 11
    assert len(world.events("ScaledUp")) == 1


async def test_a_status_that_an_older_crd_prunes_is_written_once(world):
    async def prune(verb, _plural, _key, status):
        if verb == "status":
            status.pop("grantedNamespaces", None)

    real = world.api.set_part
    world.api.set_part = lambda *call: real(*call[:-1], dict(call[-1]))
    world.api.before_write = prune
    await world.begin("pool")
    world.api.writes.clear()
    world.api.store(world.cache.namespaces.resource, {"metadata": {"name": "other"}})
    await settle(60)
    assert world.api.writes == []


async def test_an_edit_reconciles_no_other_object_and_a_pool_at_rest_causes_no_write(world):
    def reconciles():
        text = str(list(world.metrics.registry.collect()))
        return float(re.search(r"tick_seconds_count', labels={}, value=([0-9.]+)", text)[1])

    async def cost_of_edits():
        await settle(20)
        world.api.writes.clear()
        before = reconciles()
        for number in range(10):
            world.put_pool(steps=[f"step{number}"], rollout=ROLLING)
            await settle(1)
        assert {name.split(".")[0] for _, _, name in world.api.writes} == {"pool"}
        return reconciles() - before

    await world.begin("pool")
    alone = await cost_of_edits()
    for number in range(100):
        world.put_pool(f"p{number}")
    assert await cost_of_edits() == alone > 0

    world.api.writes.clear()
    await settle(700)
    assert world.api.writes == []


async def test_a_pool_applied_again_at_once_replaces_its_old_children_and_wakes(world):
    await world.begin("pool")
    old = world.get(SECRETS, "pool-redis")["data"]
    world.send()
    await settle()

    world.delete(POOLS)
    world.put_pool()

    uid = world.pool()["metadata"]["uid"]
    assert await seconds_until(lambda: uid in str(world.get(DEPLOYMENTS)) and world.replicas()) < 1
    await settle()
    assert world.get(SECRETS, "pool-redis")["data"]["password"] != old["password"]
    assert (len(world.users()), world.events("NameConflict")) == (1, [])


async def test_a_broker_applied_again_at_once_replaces_its_old_engine_secret(world):
    grants = [{"name": "a", "engineSecret": {"namespace": HOME, "name": "engine"}}]
    await world.begin()
    world.put_broker(namespaces=grants)
    await settle()

    world.delete(BROKERS, "default")
    world.put_broker(namespaces=grants)
    await settle()

    (owner,) = world.get(SECRETS, "engine")["metadata"]["ownerReferences"]
    assert owner["uid"] == world.get(BROKERS, "default")["metadata"]["uid"]
    assert world.events("EngineSecretNotMade") == []
