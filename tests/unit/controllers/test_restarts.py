"""Other programs restart a pool's pods by changing its Deployment's pod template."""

import pytest

from durable_operator.cluster.client import DEPLOYMENTS
from tests.unit.controllers.test_rollouts import Pool
from tests.unit.controllers.world import settle

pytestmark = pytest.mark.looptime

PINNED = {"minReplicas": 1, "maxReplicas": 1}


def annotation(name):
    return lambda value: {"metadata": {"annotations": {name: value}}}


def variable(name):
    return lambda value: {
        "spec": {"containers": [{"name": "worker", "env": [{"name": name, "value": value}]}]}
    }


RESTARTS = {
    "kubectl": annotation("kubectl.kubernetes.io/restartedAt"),
    "vault": annotation("vso.secrets.hashicorp.com/restartedAt"),
    "reloader-annotation": annotation("reloader.stakater.com/last-reloaded-from"),
    "reloader-variable": variable("STAKATER_KEYS_SECRET"),
}
each_restart = pytest.mark.parametrize("restart", RESTARTS.values(), ids=RESTARTS)


@each_restart
@pytest.mark.parametrize("strategy", ["Rolling", "Guarded"])
async def test_each_restart_replaces_the_pods_once(world, workers, restart, strategy):
    await Pool(workers).begin(scaling=PINNED, rollout={"strategy": strategy})
    world.edit_template(restart("1"))
    await settle()
    await world.change_leader()
    assert workers.started == ["v1"] * 2

    await world.stop_leader()
    world.edit_template(restart("2"))
    world.start_leader()
    await settle(10)
    assert (workers.started, world.reason()) == (["v1"] * 3, "Serving")


async def test_any_other_variable_is_removed_and_the_restart_stays(world, workers):
    await Pool(workers).begin()
    world.edit_template(RESTARTS["reloader-variable"]("1"))
    restarted = world.template()
    world.edit_template(variable("ADDED")("1"))
    await settle()
    assert world.template() == restarted


@each_restart
@pytest.mark.parametrize("target", ["stable", "candidate"])
async def test_a_restart_reaches_the_candidate_and_its_trial_goes_on(
    world, workers, restart, target
):
    pool = Pool(workers)
    await pool.begin(scaling={"minReplicas": 1})
    pool.put("v2")
    await pool.reaches("Judging")
    (candidate,) = {key.name for key in world.api.objects[DEPLOYMENTS]} - {"pool"}

    await world.stop_leader()
    world.edit_template(restart("1"), "pool" if target == "stable" else candidate)
    world.start_leader()
    await settle(5)
    await world.change_leader()

    assert (workers.started.count("v2"), pool.rollout["phase"], pool.image) == (2, "Judging", "v1")
    await pool.reaches("Complete")
    assert pool.rollout["reason"] == "Passed"
