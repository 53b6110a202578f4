"""Which starts are measured, and what is said of a pod that is slow to start."""

import pytest

from durable_operator.cluster.client import PODS, POOLS
from durable_operator.model.problems import timestamp
from durable_operator.scaling import record
from tests.e2e.tenant import merged
from tests.unit.controllers.test_autoscaler import report, serve
from tests.unit.controllers.test_capacity import pool_of, run_pod
from tests.unit.controllers.workers import NO_NODE
from tests.unit.controllers.world import now, seconds_until, settle

pytestmark = pytest.mark.looptime


def startup(world):
    return world.pool()["status"].get("startupSeconds")


def put_container(world, name, state, conditions=(), **more):
    worker = {"name": "worker", "image": "i", "ready": False, "state": state, **more}
    world.put_pod(name, world.template(), conditions=list(conditions), containerStatuses=[worker])


def running():
    return {"running": {"startedAt": timestamp(now())}}


def placed():
    return {"type": "PodScheduled", "status": "True", "lastTransitionTime": timestamp(now())}


async def start(world, name, seconds):
    world.put_pod(name, world.template())
    await settle(seconds)
    key = run_pod(world, name)
    await settle()
    return key


async def failed_pull(world):
    put_container(world, "odd", {"waiting": {"reason": "ImagePullBackOff"}})
    await settle(200)
    put_container(world, "odd", running())


async def missing_volume(world):
    put_container(world, "odd", {"waiting": {"reason": "ContainerCreating"}}, [placed()])
    await settle(400)
    put_container(world, "odd", running())


async def no_node(world):
    world.put_pod("odd", world.template(), conditions=[NO_NODE])
    await settle(200)
    put_container(world, "odd", running())


async def no_scheduler(world):
    world.put_pod("odd", world.template())
    await settle(200)
    put_container(world, "odd", running(), [placed()])


async def restart(world):
    world.put_pod("odd", world.template())
    await settle(200)
    put_container(world, "odd", running(), restartCount=1)


async def reboot(world):
    key = run_pod(world, "odd")
    await settle(200)
    del world.redis.heartbeats[key]
    put_container(world, "odd", running(), lastState={"terminated": {"reason": "Unknown"}})


async def readiness_flap(world):
    key = run_pod(world, "odd")
    await settle(200)
    del world.redis.heartbeats[key]
    put_container(world, "odd", running())


async def broker_outage(world):
    world.put_pod("odd", world.template())
    await settle(2)
    world.redis.is_up = False
    await settle(200)
    world.redis.is_up = True


async def failed_pull_under_another_leader(world):
    await failed_pull(world)
    await world.change_leader()


@pytest.mark.parametrize(
    "trouble",
    [
        *(failed_pull, missing_volume, no_node, no_scheduler, restart, reboot, readiness_flap),
        *(broker_outage, failed_pull_under_another_leader),
    ],
)
async def test_only_a_clean_first_start_is_measured(world, trouble):
    await pool_of(world, 2)
    await start(world, "clean", 8)
    measured = startup(world)
    assert measured == pytest.approx(9, abs=1.5)

    await trouble(world)
    await settle()
    run_pod(world, "odd")
    await settle()

    assert (startup(world), world.pool()["status"]["readyReplicas"]) == (measured, 2)


async def test_a_wait_for_a_node_is_measured_once_it_is_usual(world):
    await pool_of(world, 1)
    measured = []
    for name in ("first", "second"):
        world.put_pod(name, world.template(), conditions=[NO_NODE])
        await settle(90)
        run_pod(world, name)
        await settle()
        measured.append(startup(world))
        world.delete(PODS, name)
    assert measured == [None, pytest.approx(91, abs=1.5)]


async def store_startup(world, seconds):
    await world.stop_leader()
    world.api.store(POOLS, merged(world.pool(), {"status": {"startupSeconds": seconds}}))
    world.start_leader()
    await settle(5)


@pytest.mark.parametrize("seconds", [904, 3602, 64_804])
async def test_a_stored_time_that_no_start_can_take_goes_with_what_it_taught(
    world, workers, seconds
):
    await serve(world, workers, 180)
    workers.rates.clear()
    await settle(60)
    before = report(world)
    assert (workers.all, "did best of" in before["why"]) == ([], True)

    await store_startup(world, seconds)

    tuner, _ = record.decode(report(world)["learned"])
    assert (startup(world), tuner.followed, tuner.scores.steps) == (None, None, 0)
    assert report(world)["lastDay"] == before["lastDay"]


async def test_a_stored_time_opens_no_schedule_early(world):
    opens = timestamp(now() + 6 * 3600)
    schedule = {"cron": f"0 {int(opens[11:13])} * * *", "duration": "1h", "minReplicas": 3}
    await pool_of(world, 0, maxReplicas=3, schedules=[schedule])
    await store_startup(world, 64_804)
    assert world.replicas() == 0


@pytest.mark.parametrize(("stored", "expected"), [(450, 9), (21, 18)])
async def test_the_next_start_replaces_a_stored_time_that_is_far_longer(world, stored, expected):
    await pool_of(world, 1)
    await store_startup(world, stored)
    assert startup(world) == stored
    await start(world, "clean", 8)
    assert startup(world) == pytest.approx(expected, abs=1.5)


@pytest.mark.parametrize("seconds", [15, 280])
async def test_a_pod_that_is_short_of_cpu_is_starting(world, workers, seconds):
    workers.silent_seconds = seconds
    await workers.begin()
    world.put_pool(scaling={"minReplicas": 1})
    await settle(seconds)
    assert (world.reason(), world.pool()["status"]["pods"][0]["state"]) == ("Starting", "starting")

    await seconds_until(lambda: world.reason() == "Serving", 10)
    assert world.events("NotConsuming") == []


@pytest.mark.parametrize(("timeout", "seconds"), [("5m", 300), ("40s", 40), ("1s", 10)])
async def test_a_pod_that_stays_silent_is_reported_with_no_guess_at_why(world, timeout, seconds):
    await world.begin()
    world.put_pool(scaling={"minReplicas": 1}, worker={"startupTimeout": timeout})
    await settle()
    put_container(world, "silent", running())

    waited = await seconds_until(lambda: world.reason() == "NotConsuming")

    assert waited == pytest.approx(seconds, abs=2)
    message = world.condition()["message"]
    assert "kubectl logs silent" in message
    assert not [word for word in ("Network", "DNS", "TLS") if word in message]
