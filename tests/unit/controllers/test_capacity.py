"""Which pods count as capacity, and which go when there are too many."""

import asyncio

import pytest

from durable_operator.cluster.client import DEPLOYMENTS, PODS, ApiError
from durable_operator.model.objects import DELETION_COST_ANNOTATION
from durable_operator.model.problems import timestamp
from durable_pools.wire.status import Heartbeat
from tests.e2e.tenant import merged
from tests.unit.controllers.workers import NO_NODE
from tests.unit.controllers.world import ROLLING, now, seconds_until, settle

pytestmark = pytest.mark.looptime


def run_pod(world, name, in_flight=0, node="node"):
    """A pod that works. Returns the key of its heartbeat."""
    started_ms, key = round(now() * 1000), f"durable-worker-heartbeat:pool:py-{name}"
    world.redis.heartbeats[key] = lambda: Heartbeat(
        int(now() // 10) * 10_000, 1, in_flight=in_flight, started_ms=started_ms
    )
    state = {"running": {"startedAt": timestamp(now())}}
    worker = {"name": "worker", "ready": True, "state": state}
    world.put_pod(name, world.template(), node, containerStatuses=[worker])
    return key


async def pool_of(world, replicas, **scaling):
    await world.begin()
    world.put_pool(scaling={"minReplicas": replicas, "maxReplicas": replicas} | scaling)
    await settle()


async def test_a_pool_that_waits_for_nodes_asks_for_all_of_them_at_once(world):
    await pool_of(world, 1, maxReplicas=6)
    world.put_pod("first", world.template(), conditions=[NO_NODE])
    await settle()
    assert world.reason() == "Unschedulable"

    world.send(jobs=100)
    assert await seconds_until(lambda: world.replicas() == 6) < 2

    run_pod(world, "second")
    world.redis.waiting.clear()
    await settle()
    assert (world.reason(), world.reason(kind="ScalingLimited")) == ("Serving", "WaitingForNodes")


async def test_a_wait_for_a_node_is_not_called_a_slow_start(world):
    await pool_of(world, 1, maxReplicas=60, targetWait="2s")
    said = "0/1 nodes are available: 1 Insufficient cpu."
    attempts = " no new claims to deallocate, preemption: 0/1 nodes are available: 1 No victims."
    world.put_pod("first", world.template(), conditions=[NO_NODE | {"message": said + attempts}])
    world.send()
    await settle(30)
    assert world.reason(kind="ScalingLimited") == "WaitingForNodes"
    assert f"{said} Unless" in world.condition()["message"]


async def test_a_pod_that_no_node_has_come_for_is_not_answered_with_more(world):
    await pool_of(world, 1, maxReplicas=6)
    world.put_pod("first", world.template(), conditions=[NO_NODE])
    await settle(901)
    world.send(jobs=100)
    await settle(30)
    assert (world.reason(), world.replicas()) == ("Unschedulable", 1)


async def test_a_pod_whose_heartbeat_stops_gets_a_replacement_until_it_is_back(world):
    await pool_of(world, 1)
    key = run_pod(world, "first")
    await settle(60)
    assert (world.reason(), world.replicas()) == ("Serving", 1)

    beat = world.redis.heartbeats[key]
    silence(world, key)
    assert 15 <= await seconds_until(lambda: world.replicas() == 2) <= 27
    run_pod(world, "second")
    await settle()
    assert (world.reason(), world.pool()["status"]["ready"]) == ("Serving", "1/1")

    world.api.writes.clear()
    await world.change_leader()
    await settle(60)
    assert ("merge", "deployments", "pool") not in world.api.writes
    assert (world.replicas(), len(world.events("PodLost"))) == (2, 1)

    world.redis.heartbeats[key] = beat
    assert await seconds_until(lambda: world.replicas() == 1) < 3


def silence(world, key):
    world.redis.heartbeats[key] = lambda last=world.redis.heartbeats[key](): last  # noqa: B008


@pytest.mark.parametrize("new_leader_after", [None, 5, 30, 55])
async def test_a_replacement_that_is_put_on_the_dead_node_is_replaced_too(world, new_leader_after):
    await pool_of(world, 1, targetWait="2s")
    world.put_node("dead")
    key = run_pod(world, "first", node="dead")
    await settle(60)
    silence(world, key)
    world.send(jobs=20)

    said = []
    for second in range(70):
        if second == new_leader_after:
            await world.stop_leader()
            world.start_leader()
        if second == 50:
            world.put_node("dead", ready="Unknown")
        if world.replicas() == 2 and not world.get(PODS, "second"):
            world.put_pod("second", world.template(), "dead")
        said.append(world.reason(kind="PodsLost"))
        assert world.reason(kind="ScalingLimited") != "StartupExceedsTarget"
        await settle(1)

    assert (list(dict.fromkeys(said)), world.replicas()) == ([None, "PodLost", "NodeLost"], 3)
    assert "pod first, on node dead" in world.events("PodLost")[0]
    assert (
        "pods first, second, since Kubernetes has marked node dead" in world.events("NodeLost")[0]
    )
    run_pod(world, "third", node="alive")
    await settle()
    status = world.pool()["status"]
    assert (status["ready"], status["reason"], world.replicas()) == ("1/1", "NodeLost", 3)

    for evicted in ("first", "second"):
        world.delete(PODS, evicted)
    await settle()
    assert (world.replicas(), world.condition(kind="PodsLost")) == (1, {})


async def test_a_pod_that_was_starting_when_its_node_died_is_replaced(world):
    await pool_of(world, 1)
    worker = {"name": "worker", "state": {"running": {"startedAt": timestamp(now())}}}
    world.put_pod("first", world.template(), "dead", containerStatuses=[worker])
    await settle(50)
    world.put_node("dead", ready="Unknown")
    assert await seconds_until(lambda: world.replicas() == 2) < 1

    world.put_node("dead")
    run_pod(world, "first", node="dead")
    assert await seconds_until(lambda: world.replicas() == 1) < 4


async def test_a_pod_that_works_is_not_replaced_because_its_node_is_not_ready(world):
    await pool_of(world, 1)
    run_pod(world, "first")
    world.put_node("node", ready="Unknown")
    await settle(120)
    assert (world.pool()["status"]["reason"], world.replicas()) == ("Serving", 1)


async def test_a_pool_whose_replacements_are_all_lost_adds_no_more_and_is_not_ready(world):
    await pool_of(world, 1)
    world.put_node("dead", ready="False")
    for number in range(5):
        if world.replicas() > number:
            world.put_pod(f"pod-{number}", world.template(), "dead")
        await settle()
    assert (world.replicas(), world.reason()) == (3, "NodeLost")


async def test_no_pod_is_taken_for_lost_because_redis_was_away(world):
    await pool_of(world, 1)
    key = run_pod(world, "first")
    await settle()
    world.redis.is_up, beat = False, world.redis.heartbeats.pop(key)
    await settle(300)
    world.redis.is_up = True
    await settle(12)
    world.redis.heartbeats[key] = beat
    await settle(60)
    assert (world.reason(), world.events("PodLost")) == ("Serving", [])


async def test_a_pod_whose_containers_never_start_is_named(world):
    await pool_of(world, 1)
    placed = {"type": "PodScheduled", "status": "True", "lastTransitionTime": timestamp(now())}
    worker = {"name": "worker", "state": {"waiting": {"reason": "ContainerCreating"}}}
    world.put_pod("first", world.template(), conditions=[placed], containerStatuses=[worker])
    assert 299 <= await seconds_until(lambda: world.reason() == "NotStarting") <= 302


async def test_the_idle_pod_is_marked_to_go_before_the_pool_shrinks(world):
    await pool_of(world, 2)
    run_pod(world, "idle")
    run_pod(world, "busy", in_flight=1)
    await settle()

    world.put_pool(scaling={"minReplicas": 1, "maxReplicas": 1})
    assert await seconds_until(lambda: world.replicas() == 1) < 0.5

    merges = [write[1:] for write in world.api.writes if write[0] == "merge"]
    assert merges[-2:] == [("pods", "idle"), ("deployments", "pool")]
    assert world.get(PODS, "idle")["metadata"]["annotations"][DELETION_COST_ANNOTATION] == "-1000"


async def test_pods_that_cannot_be_patched_delay_no_growth_and_little_shrinking(world):
    async def hang(_verb, plural, *_):
        if plural == "pods":
            await asyncio.sleep(15)
            raise ApiError(504, "a webhook did not answer")

    await pool_of(world, 2)
    world.api.before_write = hang
    for name in "ab":
        run_pod(world, name, in_flight=1)
    await settle()
    assert ("merge", "pods", "a") in world.api.writes

    world.put_pool(scaling={"minReplicas": 3, "maxReplicas": 3})
    assert await seconds_until(lambda: world.replicas() == 3) < 0.1
    world.put_pool(scaling={"minReplicas": 1, "maxReplicas": 1})
    assert await seconds_until(lambda: world.replicas() == 1) < 5


def refuse_pods(world):
    failure = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota: pods"}
    conditions = [failure | {"lastTransitionTime": timestamp(now())}]
    world.api.store(DEPLOYMENTS, world.get(DEPLOYMENTS) | {"status": {"conditions": conditions}})


async def test_a_quota_is_not_reported_while_an_old_pod_drains_to_make_room(world):
    await pool_of(world, 2)
    run_pod(world, "leaving")
    run_pod(world, "staying")
    world.put_pool(
        worker={"image": "new"}, scaling={"minReplicas": 2, "maxReplicas": 2}, rollout=ROLLING
    )
    await settle()
    deleted = {"metadata": {"deletionTimestamp": timestamp(now() + 300)}}
    world.api.store(PODS, merged(world.get(PODS, "leaving"), deleted))
    refuse_pods(world)

    await settle(100)
    assert world.condition()["status"] != "False"

    # Kubernetes may wait as long again before it next tries to make the pod.
    world.delete(PODS, "leaving")
    assert 100 < await seconds_until(lambda: world.reason() == "QuotaExceeded") < 130


async def test_a_quota_is_reported_at_once_if_no_pod_is_making_room(world):
    await pool_of(world, 2)
    run_pod(world, "only")
    refuse_pods(world)
    assert await seconds_until(lambda: world.reason() == "QuotaExceeded") < 3
