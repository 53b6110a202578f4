"""A restore from a backup gives each object a new uid, and drops its owner and its status."""

import copy
from itertools import permutations

import pytest

from durable_operator.cluster.client import BROKERS, DEPLOYMENTS, POOLS, SECRETS
from durable_operator.model.objects import ACCESS_ANNOTATION
from tests.support.objects import as_restored
from tests.unit.controllers.test_rollouts import Pool
from tests.unit.controllers.world import now, seconds_until, settle

pytestmark = pytest.mark.looptime

VELEROS_ORDER = (SECRETS, DEPLOYMENTS, BROKERS, POOLS)


@pytest.fixture
def pool(workers):
    return Pool(workers)


async def lose_everything(world, workers):
    """Returns the backup. The operator is running again, with nothing to look after."""
    await world.stop_leader()
    backup = {}
    for resource in VELEROS_ORDER:
        backup[resource] = [as_restored(each) for each in world.api.objects[resource].values()]
        for key in list(world.api.objects[resource]):
            world.api.remove(resource, key)
    world.start_leader()
    await settle()
    workers.started.clear()
    return backup


async def restore(world, backup, order=VELEROS_ORDER, pause=2):
    for resource in order:
        for body in backup[resource]:
            if world.get(resource, body["metadata"]["name"]) is None:  # or it is skipped
                world.api.store(resource, body)
        await settle(pause)
    await settle()


def owners(world):
    children = (*world.api.objects[DEPLOYMENTS].values(), *world.api.objects[SECRETS].values())
    return [[owner["uid"] for owner in c["metadata"].get("ownerReferences", ())] for c in children]


async def roll_back(pool):
    await pool.begin()
    pool.put("throws")
    await pool.reaches("RolledBack")
    await settle()


@pytest.mark.parametrize(
    "order",
    list(permutations(VELEROS_ORDER)),
    ids=lambda order: "-".join(each.plural for each in order),
)
async def test_a_rolled_back_release_stays_rolled_back(world, workers, pool, order):
    await roll_back(pool)

    await restore(world, await lose_everything(world, workers), order)

    assert (pool.rollout["phase"], set(workers.started)) == ("RolledBack", {"v1"})
    assert owners(world) == [[world.pool()["metadata"]["uid"]]] * 3  # with the Secret of its logs
    await world.change_leader()
    assert (world.reason(), set(workers.images())) == ("RolledBack", {"v1"})
    pool.ask("retry")
    await pool.reaches("Judging")


async def test_a_restore_with_no_operator_running_and_none_of_veleros_labels(world, workers, pool):
    await roll_back(pool)
    backup = await lose_everything(world, workers)
    del backup[POOLS][0]["metadata"]["labels"]
    await world.stop_leader()
    await restore(world, backup)
    world.start_leader()
    await settle(10)
    assert (world.reason(), set(workers.started)) == ("RolledBack", {"v1"})


@pytest.mark.parametrize(("image", "end"), [("v2", "Complete"), ("throws", "RolledBack")])
async def test_a_trial_starts_again_with_the_restored_candidate(world, workers, pool, image, end):
    await pool.begin(rollout={"minJudgingTime": "61s"})  # which even a sleeping pool waits for
    pool.put(image)
    await pool.reaches("Judging")
    pool.annotate("rollout", f"promote 1 {now()}")  # from an earlier life of the pool

    backup = await lose_everything(world, workers)
    workers.rates["pool"] = 0
    world.redis.waiting.clear()
    await restore(world, backup)

    assert (pool.rollout["phase"], pool.image) == ("Judging", "v1")
    assert owners(world) == [[world.pool()["metadata"]["uid"]]] * 3
    workers.rates["pool"] = 20
    await pool.reaches(end)
    await settle()
    assert len(world.api.objects[DEPLOYMENTS]) == 1


@pytest.mark.parametrize("strategy", ["Guarded", "Rolling"])
async def test_a_candidate_that_is_not_wanted_goes_and_its_copies_stay(
    world, workers, pool, strategy
):
    await pool.begin()
    pool.put("v2")
    await pool.reaches("Judging")
    backup = await lose_everything(world, workers)
    backup[POOLS][0]["spec"] |= {"worker": {"image": "v1"}, "rollout": {"strategy": strategy}}
    renamed, unsigned = (copy.deepcopy(backup[DEPLOYMENTS][1]) for _ in range(2))
    renamed["metadata"]["name"] = "for-debugging"
    unsigned["metadata"]["name"] = "pool-candidate-abcdef"
    unsigned["metadata"]["labels"]["durablepools.dev/candidate"] = "abcdef0123"
    unsigned["spec"]["template"]["metadata"]["annotations"][ACCESS_ANNOTATION] = "mine"
    backup[DEPLOYMENTS] += [renamed, unsigned]

    await restore(world, backup)

    names = {key.name for key in world.api.objects[DEPLOYMENTS]}
    assert names == {"pool", "for-debugging", "pool-candidate-abcdef"}


async def test_a_pool_whose_deployment_is_not_restored_says_that_it_is_unjudged(
    world, workers, pool
):
    await pool.begin()
    await restore(world, await lose_everything(world, workers), (BROKERS, POOLS))
    assert (world.reason(), workers.started) == ("Restoring", [])

    await pool.reaches("Complete", 70)
    assert world.reason(kind="Unjudged") == "NothingToCompare"


async def test_a_rolled_back_release_is_not_applied_when_the_stable_one_cannot_be_trusted(
    world, workers, pool
):
    await roll_back(pool)
    backup = await lose_everything(world, workers)
    signed = backup[DEPLOYMENTS][0]["spec"]["template"]["metadata"]["annotations"]
    signed[ACCESS_ANNOTATION] = "0" * 32 + signed[ACCESS_ANNOTATION][32:]  # as by another key
    await restore(world, backup)
    await settle(120)
    assert (world.reason(), pool.image) == ("RolledBack", "v1")

    pool.put("v1")
    await pool.reaches("Complete")


async def test_a_new_pool_takes_no_release_from_an_orphan_that_has_gone(world, workers, pool):
    await pool.begin()
    await restore(world, await lose_everything(world, workers), (BROKERS, DEPLOYMENTS))
    await world.change_leader()
    world.delete(DEPLOYMENTS)
    pool.put("v2")
    await settle()
    assert (pool.rollout["reason"], pool.image) == ("Stable", "v2")


async def test_a_restored_pool_that_has_lost_its_grant_loses_its_children(world, workers, pool):
    await pool.begin()
    backup = await lose_everything(world, workers)
    backup[BROKERS][0]["spec"]["namespaces"] = []
    await restore(world, backup)
    await seconds_until(lambda: owners(world) == [], 5)
    assert world.reason() == "NamespaceNotGranted"
