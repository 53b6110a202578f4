"""What the operator makes of limits and batches."""

import pytest

from durable_pools.queues.readings import LimitReading
from tests.unit.controllers.world import HOME, seconds_until, settle

pytestmark = pytest.mark.looptime


def put(world, image="good", limits=None, **spec):
    spec = {"concurrency": 4, "scaling": {"maxReplicas": 50}} | spec
    world.put_pool(worker={"image": image}, **spec, **({"limits": limits} if limits else {}))


def limit(**values):
    return [{"name": "api", "steps": ["pool"], **values}]


async def most_replicas(world, seconds=60):
    most = 0
    for _ in range(seconds):
        await settle(1)
        most = max(most, world.replicas())
    return most


@pytest.mark.parametrize(
    ("values", "pods"), [({"concurrency": 10}, 3), ({"rate": "6/s"}, 2), ({"rate": "600/m"}, 4)]
)
async def test_a_backlog_gets_no_pods_that_a_limit_would_leave_idle(world, workers, values, pods):
    await workers.begin()
    put(world, limits=limit(**values))
    await settle()
    world.send(jobs=5000)
    assert await most_replicas(world) == pods
    assert world.reason(kind="ScalingLimited") == "LimitReached"
    assert "the limit api allows" in world.events("LimitReached")[0]


async def test_a_changed_limit_reaches_the_pods_and_replaces_none(world, workers):
    await workers.begin()
    put(world, limits=limit(rate="5/s"), scaling={"minReplicas": 1})
    await settle(5)
    put(world, limits=limit(rate="9/m"), scaling={"minReplicas": 1})
    assert await seconds_until(lambda: workers.all[0].directives.limits[0].rate == "9/m") < 2
    put(world, scaling={"minReplicas": 1})
    await settle(10)
    assert (workers.all[0].directives.limits, workers.started) == ((), ["good"])
    assert "limits" not in world.pool()["status"]


@pytest.mark.parametrize(("image", "jobs"), [("limited", 5000), ("batches", 256)])
async def test_what_only_the_code_knows_is_remembered_at_zero(world, workers, image, jobs):
    await workers.begin()
    put(world, image)
    world.send()
    await settle(10)
    world.redis.waiting.clear()
    await seconds_until(lambda: world.replicas() == 0)
    await settle(10)
    await world.change_leader()

    world.send(jobs=jobs)

    assert await most_replicas(world, 8) == 2


async def test_a_limits_use_is_in_the_status_and_the_metrics(world, workers):
    await workers.begin()
    world.redis.limits["api"] = LimitReading(running=3, used=70, paused_ms=500)
    put(world, "limited", [{"name": "api", "rate": "100/m"}], scaling={"minReplicas": 1})
    await settle(20)
    values = {"concurrency": 8, "running": 3, "used": 70, "paused": True}
    assert world.pool()["status"]["limits"] == [limit(rate="100/m", **values)[0]]
    labels = {"pool_namespace": HOME, "pool": "pool", "limit": "api"}
    for name, value in (values | {"allowance": 100}).items():
        assert (
            world.metrics.registry.get_sample_value(f"durable_pool_limit_{name}", labels) == value
        )
    assert world.condition(kind="LimitsIgnored") == {}


async def test_idle_pods_are_no_fault_while_a_limit_holds_the_jobs_back(world, workers):
    await workers.begin()
    held = frozenset({"bull:durable-tasks-pool:"})
    world.redis.limits["api"] = LimitReading(used=10, holding_back=held)
    put(world, limits=limit(rate="10/h"))
    world.send(jobs=100)
    await settle(120)
    assert (world.reason(), world.replicas()) == ("Serving", 1)


@pytest.mark.parametrize(
    ("image", "entry", "reason", "words"),
    [
        ("old", {"steps": ["pool"]}, "ImageTooOld", "Build it with a newer one"),
        ("good", {"steps": ["pol"]}, "UnknownStep", "spec.limits[0].steps has pol"),
        ("limited", {"name": "apy"}, "UnknownLimit", "has the limit apy"),
        ("good", {"name": "\U0001fa77"}, "InvalidName", "spec.limits[0].name"),
    ],
)
async def test_a_limit_that_has_no_effect_is_reported(world, workers, image, entry, reason, words):
    await workers.begin()
    put(world, image, [{"name": "api", "concurrency": 1} | entry], scaling={"minReplicas": 1})
    await settle(20)
    condition = world.condition(kind="LimitsIgnored")
    assert (condition["status"], condition["reason"]) == ("True", reason)
    assert words in world.events(reason)[0]


async def test_directives_that_do_not_arrive_are_reported(world, workers, monkeypatch):
    await workers.begin()
    monkeypatch.setattr("tests.unit.controllers.world.Store.direct", lambda *_: None)
    put(world, limits=limit(concurrency=1), scaling={"minReplicas": 1})
    assert await seconds_until(lambda: world.reason(kind="LimitsIgnored") == "NotDelivered") > 15
