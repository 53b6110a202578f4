"""However a spec is edited on probation, the pool goes back to the last release that has served."""

import pytest

from durable_operator.api.rollout import RESTART_ANNOTATION
from durable_operator.cluster.client import DEPLOYMENTS, ApiError
from tests.unit.controllers.test_probation import ONE_POD, promote, send, sleeping_pool
from tests.unit.controllers.world import seconds_until, settle

pytestmark = pytest.mark.looptime


async def edit(pool, image=None, phase="Complete", **spec):
    pool.put(image, **spec)
    await pool.reaches(phase)
    await settle(2)


async def two_step_pool(workers):
    pool = await sleeping_pool(workers)
    await edit(pool, steps=["pool", "other"])
    await send(pool, 1)
    await settle(310)
    return pool


async def more_edits(pool, between):
    for concurrency in (4, 5, 6):
        await edit(pool, concurrency=concurrency)
        await between()


async def steps_reordered(pool, between):
    await edit(pool, steps=["other", "pool"])
    await between()


async def a_rollback_taken_back(pool, between):
    image = pool.image
    await edit(pool, "missing", "RolledBack")
    await between()
    pool.ask("retry")
    await pool.reaches("Proving")
    await edit(pool, image)


async def a_conflict_taken_back(pool, between):
    pool.world.put_pool("rival", steps=["taken"])
    await settle()
    await edit(pool, phase="Proving", steps=["pool", "other", "taken"])
    await between()
    await edit(pool, steps=["pool", "other"])


async def a_rollback(pool, between):
    await edit(pool, "missing", "RolledBack")
    await between()


@pytest.mark.parametrize("has_new_leaders", [False, True])
@pytest.mark.parametrize("image", ["throws", "renames"])
@pytest.mark.parametrize(
    "edits", [more_edits, steps_reordered, a_rollback_taken_back, a_conflict_taken_back, a_rollback]
)
async def test_an_untried_release_is_never_the_one_to_go_back_to(
    world, workers, edits, image, has_new_leaders
):
    pool = await two_step_pool(workers)
    await promote(pool, image)

    await edits(pool, world.change_leader if has_new_leaders else settle)

    workers.sends_language, workers.rates["pool"] = True, 2
    await settle(40)
    reason = "StepsFailing" if image == "throws" else "FieldDropped"
    reason = "ImagePullFailed" if edits is a_rollback else reason
    assert (pool.rollout["reason"], set(workers.images())) == (reason, {"v1"})
    assert "renames" not in workers.steps_by_image


@pytest.mark.parametrize("edits", [steps_reordered, a_rollback_taken_back, a_conflict_taken_back])
async def test_a_release_that_has_served_keeps_its_pods_and_its_probation(world, workers, edits):
    pool = await two_step_pool(workers)
    await promote(pool, "v2")
    pool.put(scaling=ONE_POD)
    await send(pool, 1)
    before, (pod,) = pool.rollout, workers.all

    await edits(pool, world.change_leader)

    assert pod in workers.all
    assert [pool.rollout.get(x) for x in ("probation", "previousRevision")] == [
        before["probation"],
        before["previousRevision"],
    ]
    workers.is_provider_down = True
    await send(pool, 10)
    await seconds_until(lambda: pool.image == "v1", 20)


@pytest.mark.parametrize(
    ("image", "successes", "failures", "end"),
    [
        ("v2", 0, 0, "v1"),
        ("v2", 1, 0, "v2"),
        ("v2", 1, 8, "v1"),
        ("renames", 1, 0, "v1"),
    ],
)
async def test_undo_goes_to_the_last_release_that_has_shown_that_it_works(
    workers, image, successes, failures, end
):
    pool = await sleeping_pool(workers)
    await promote(pool, image)
    await send(pool, successes)
    workers.is_provider_down = True
    await send(pool, failures)
    workers.is_provider_down = False
    await edit(pool, "v3")

    pool.ask("undo")

    await settle()
    assert (pool.rollout["reason"], pool.image) == ("Undone", end)


async def test_the_old_spec_replaces_an_untried_release_with_no_trial(workers):
    pool = await sleeping_pool(workers)
    await promote(pool, "throws")
    await edit(pool, "v1")
    assert (pool.rollout["reason"], pool.image) == ("Stable", "v1")
    assert not {"probation", "previousRevision", "interrupted"} & pool.rollout.keys()


async def test_a_trial_with_traffic_is_against_the_release_that_has_served(world, workers):
    pool = await sleeping_pool(workers)
    await promote(pool, "renames")
    await edit(pool, scaling=ONE_POD)
    await edit(pool, phase="Judging", concurrency=4)
    await world.change_leader()

    workers.sends_language, workers.rates["pool"] = True, 2

    await settle(10)
    assert (pool.rollout["reason"], set(workers.steps_by_image)) == ("FieldDropped", {"v1"})


async def test_no_input_loses_a_field_while_an_edit_cannot_be_applied(world, workers):
    pool = await sleeping_pool(workers)
    world.put_pool("rival", steps=["taken"])
    await promote(pool, "renames")
    await edit(pool, phase="Proving", steps=["pool", "taken"])

    workers.sends_language = True
    world.send(jobs=3)
    await settle(20)
    assert (workers.images(), workers.steps_by_image) == (["renames"], {"v1": 1})

    pool.put(steps=["pool"])
    await send(pool, 0)
    assert workers.steps_by_image == {"v1": 4}


async def test_nothing_is_promoted_until_the_deployment_has_gone_back(world, workers):
    pool = await sleeping_pool(workers)
    await promote(pool, "throws")

    async def refuse(_verb, plural, key, _body):
        if (plural, key.name) == (DEPLOYMENTS.plural, "pool"):
            raise ApiError(503, "unavailable")

    world.api.before_write = refuse
    pool.put("v3")
    await settle(10)
    world.api.before_write = None
    await pool.reaches("Complete")

    pool.ask("undo")
    await settle()
    assert pool.image == "v1"


@pytest.mark.parametrize("first", ["missing", "v1"])
async def test_an_untried_release_is_the_stable_one_if_the_one_before_cannot_be_run(
    world, workers, first
):
    """The one before has never started, or another pool has taken one of its queues."""
    pool = await (two_step_pool(workers) if first == "v1" else sleeping_pool(workers, first))
    await edit(pool, "v2", steps=["pool"])
    world.put_pool("rival", steps=["other"])
    await settle()

    workers.unpullable.add("v3")
    await edit(pool, "v3", "RolledBack")

    assert (pool.image, world.reason("rival")) == ("v2", "Idle")


async def test_a_second_restart_keeps_the_pods_of_the_first(workers):
    """New pods of the release before would have the same code, and read the changed Secret."""
    pool = await sleeping_pool(workers)
    restarts = [{"metadata": {"annotations": {RESTART_ANNOTATION: at}}} for at in "12"]
    await edit(pool, podTemplate=restarts[0], scaling=ONE_POD)
    (pod,) = workers.all
    assert "probation" in pool.rollout

    workers.unpullable.add("v1")
    pool.put(podTemplate=restarts[1])
    await settle(40)

    assert (pool.rollout["phase"], workers.all) == ("RolledBack", [pod])
