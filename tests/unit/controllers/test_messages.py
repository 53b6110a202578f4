"""What the operator quotes in a status or an Event, and what it keeps of a message."""

import json

import pytest

from durable_operator.cluster.client import BROKERS, EVENTS, POOLS, ApiError
from tests.e2e.tenant import merged
from tests.unit.controllers.world import HOME, seconds_until, settle

pytestmark = pytest.mark.looptime

QUOTES = [
    "cannot reach redis://app:hunter2@redis:6379/0",
    "cannot reach rediss://:hunter2@redis",
    "amqp://app:hunter2/x@mq is not a URL",
    "postgresql://db/app?sslmode=require&password=hunter2",
    "connection failed: host=db user=app password='hunter2 x'",
]
GUARDED = {"rollout": {"strategy": "Guarded"}, "scaling": {"minReplicas": 1}}


def published(world):
    bodies = [*world.api.objects[POOLS].values(), *world.api.objects[BROKERS].values()]
    statuses = [body.get("status") for body in bodies]
    return json.dumps([statuses, list(world.api.objects[EVENTS].values())])


def crash(world, name, template, message, code=1):
    ended = {"containerID": "c", "exitCode": code, "reason": "Error", "message": message}
    container = {"name": "worker", "state": {"terminated": ended}}
    world.put_pod(name, template, containerStatuses=[container])


async def pool_with_crashed_pod(world, message, code=1):
    await world.begin()
    world.put_pool(scaling={"minReplicas": 1})
    await settle()
    crash(world, "pod", world.template(), message, code)
    await settle()


@pytest.mark.parametrize(("code", "reason"), [(1, "RunnerCrashing"), (3, "HandlerMissing")])
@pytest.mark.parametrize("quote", QUOTES)
async def test_a_password_in_a_termination_message_is_hidden(world, caplog, quote, code, reason):
    await pool_with_crashed_pod(world, f"Traceback:\ndurable-pools: {quote}\n", code)

    assert "***" in world.condition()["message"]
    assert "***" in world.events(reason)[0]
    assert "hunter2" not in published(world) + caplog.text


@pytest.mark.parametrize(("code", "cut_at"), [(1, 500), (3, 1000)])
async def test_a_password_is_hidden_wherever_the_message_is_cut(world, code, cut_at):
    await pool_with_crashed_pod(world, "starting", code)
    for length in range(cut_at - 80, cut_at, 4):
        message = f"{'x' * length} redis://app:hunter2hunter2@redis"
        crash(world, "pod", world.template(), message, code)
        await settle()
        assert "x" * length in world.condition()["message"] or code == 3
        assert "hunt" not in published(world)


async def test_a_password_is_hidden_when_the_kubelet_has_cut_off_the_start_of_its_url(world):
    await pool_with_crashed_pod(world, "p:hunter2@redis refused ".ljust(2048, "x"))
    assert "refused" in world.condition()["message"]
    assert "hunter2" not in published(world)


async def test_a_password_in_the_api_servers_refusal_is_hidden_in_pools_and_brokers(world):
    async def refuse(verb, *_):
        if verb == "apply":
            raise ApiError(403, f"the webhook says: {QUOTES[0]}")

    world.api.before_write = refuse
    await world.begin("pool")
    secret = {"namespace": HOME, "name": "engine"}
    world.put_broker(namespaces=[{"name": "default", "allowFrom": [HOME], "engineSecret": secret}])
    await settle()

    assert "app:***@" in world.condition()["message"]
    assert "app:***@" in world.get(BROKERS, "default")["status"]["warnings"][-1]["message"]
    assert "hunter2" not in published(world)


async def roll_back_a_crashing_candidate(world):
    await world.begin()
    world.put_pool(**GUARDED)
    await settle()
    world.put_pool(worker={"image": "new"}, **GUARDED)
    await settle()
    (candidate,) = world.manager.pools.plans.values()
    crash(world, "pod", candidate.candidate["spec"]["template"], QUOTES[0])
    await seconds_until(lambda: world.reason() == "RolledBack")


async def test_a_rollback_hides_the_password_and_sends_nobody_to_a_pod_that_has_gone(world):
    await roll_back_a_crashing_candidate(world)

    message = world.pool()["status"]["rollout"]["message"]
    assert message.endswith("cannot reach redis://app:***@redis:6379/0.")
    assert "hunter2" not in published(world)


async def test_a_password_that_an_earlier_version_left_in_a_rollouts_message_is_removed(world):
    await roll_back_a_crashing_candidate(world)
    await world.stop_leader()
    world.api.store(POOLS, merged(world.pool(), {"status": {"rollout": {"message": QUOTES[0]}}}))

    world.start_leader()
    await settle()

    assert "app:***@" in world.condition(kind="Stalled")["message"]
    assert "hunter2" not in published(world)


async def test_a_crashed_pod_that_is_still_there_comes_with_the_command_for_its_log(world):
    await pool_with_crashed_pod(world, "no module named steps")
    assert world.condition()["message"].endswith("See: kubectl logs pod -c worker")
    assert "kubectl logs" not in world.events("RunnerCrashing")[0]  # which outlasts the pod

    ended = {"terminated": {"containerID": "c", "exitCode": 1}}
    waiting = {"name": "worker", "state": {"waiting": {}}, "lastState": ended}
    world.put_pod("pod", world.template(), containerStatuses=[waiting])
    await settle()
    assert world.condition()["message"].endswith("See: kubectl logs pod -c worker --previous")


async def test_a_new_leader_repeats_an_alarm_unchanged_until_it_could_have_raised_its_own(world):
    await world.begin("pool")
    await world.stop_leader()
    message = "Step pool failed 9 times in 9. See: a command that an earlier version gave"
    alarm = {"status": "True", "reason": "StepsFailing", "message": message}
    status = world.pool()["status"]
    conditions = [c | alarm if c["type"] == "StepsFailing" else c for c in status["conditions"]]
    world.api.store(POOLS, merged(world.pool(), {"status": {"conditions": conditions}}))

    world.start_leader()
    world.send()  # so that the pool is planned each second
    await settle(50)

    assert world.condition(kind="StepsFailing")["message"] == message
    assert await seconds_until(lambda: world.reason(kind="StepsFailing") == "AsUsual") < 15
