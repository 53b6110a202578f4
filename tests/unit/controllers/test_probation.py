"""A release with too little traffic to judge is promoted soon, and watched afterwards."""

from base64 import b64decode

import pytest

from durable_operator.cluster.client import DEPLOYMENTS, POOLS, SECRETS, ApiError
from durable_operator.model.objects import RELEASE_ANNOTATION
from durable_operator.model.problems import timestamp
from tests.unit.controllers.test_rollouts import Pool
from tests.unit.controllers.world import ROLLING, now, seconds_until, settle

pytestmark = pytest.mark.looptime

ONE_POD = {"minReplicas": 1}


async def sleeping_pool(workers, image="v1"):
    """It has no `rollout` in its spec. Its release has run one step if it can, and it is asleep."""
    pool = Pool(workers)
    pool.spec = {"concurrency": 8, "scaling": {"idleTimeout": "2s"}}
    await workers.begin()
    workers.rates["pool"] = 0
    pool.put(image)
    await settle()
    await send(pool, int(image != "missing"))
    await seconds_until(lambda: not workers.all)
    return pool


async def send(pool, jobs):
    pool.world.send(jobs=jobs)
    await seconds_until(lambda: not any(pool.world.redis.waiting.values()), 30)
    await settle(2)


async def promote(pool, image):
    pool.put(image)
    await pool.reaches("Complete", 5)
    await settle(1)
    assert (pool.image, "probation" in pool.rollout) == (image, True)


async def test_a_sleeping_pools_release_is_complete_once_proved_and_passes_its_probation(
    world, workers
):
    pool = await sleeping_pool(workers)
    await promote(pool, "v2")
    assert (world.condition()["status"], workers.started) == ("True", ["v1", "v2"])
    assert "on probation" in world.condition(kind="Unjudged")["message"]
    await settle(310)
    assert "probation" in pool.rollout  # Its time runs from the first success.

    await send(pool, 1)

    assert await seconds_until(lambda: "probation" not in pool.rollout) == pytest.approx(300, abs=5)
    await settle()
    assert (pool.rollout["reason"], world.condition(kind="Unjudged")) == ("PassedProbation", {})
    assert "failed 0 of 1 steps" in world.events("PassedProbation")[0]
    workers.is_provider_down = True
    await send(pool, 40)
    await settle(15)
    assert pool.rollout["phase"] == "Complete"


@pytest.mark.parametrize("rate", [0, 2])
async def test_a_quiet_pools_release_is_complete_within_two_minutes(workers, rate):
    pool = await sleeping_pool(workers)
    workers.rates["pool"] = rate
    pool.put(scaling=ONE_POD)
    await settle()
    pool.put("v2")
    assert 60 < await pool.reaches("Complete") < 70
    assert ("too quiet" in pool.rollout["message"], "probation" in pool.rollout) == (True, True)


@pytest.mark.parametrize("failures", [3, 5])
async def test_no_pod_goes_on_probation_before_its_failures_are_counted(world, workers, failures):
    """A heartbeat is up to a second old, and by then the queue has been seen to be empty."""
    pool = await sleeping_pool(workers)
    await promote(pool, "throws")
    workers.silent_seconds = 3
    pool.put(scaling={"idleTimeout": "0s", "targetWait": "1s"})
    del workers.rates["pool"]
    world.send(jobs=40)
    await seconds_until(lambda: len(workers.all) > 1 and all(x.started_ms for x in workers.all))
    last = workers.all[-1]

    world.redis.waiting["bull:durable-tasks-pool:"] = 0
    await settle(2)
    last.taken["pool"] = last.failed["pool"] = failures

    await seconds_until(lambda: pool.rollout["probation"].get("failures") == failures, 10)
    await settle(5)
    assert (last in workers.all) == (failures == 5)  # which is kept for its log


async def no_leader_for_the_failures(pool):
    await pool.world.stop_leader()
    await send(pool, 2)
    pool.world.start_leader()


async def a_new_leader(pool):
    await pool.world.change_leader()
    await send(pool, 2)


async def after_probation_time(pool):
    await settle(310)
    await send(pool, 2)


@pytest.mark.parametrize("then", [after_probation_time, a_new_leader, no_leader_for_the_failures])
async def test_a_release_that_throws_goes_back_after_five_failures(world, workers, then):
    pool = await sleeping_pool(workers)
    await promote(pool, "throws")
    pool.put(scaling={"minReplicas": int(then is no_leader_for_the_failures)})
    await send(pool, 3)
    await settle(15)
    assert pool.rollout["phase"] == "Complete"

    await then(pool)

    await pool.reaches("RolledBack", 15)
    await settle()
    assert "failed 5 of its first 5 calls" in world.condition()["message"]
    assert (pool.image, world.condition(kind="Stalled")["status"]) == ("v1", "True")
    assert world.pool()["spec"]["worker"]["image"] == "throws"
    await world.change_leader()
    await send(pool, 1)
    assert (workers.started[-1], pool.rollout["reason"]) == ("v1", "StepsFailing")


@pytest.mark.parametrize("lost", ["Promoting", "RolledBack"])
async def test_a_leader_that_dies_before_it_has_written_the_status_changes_nothing(
    world, workers, lost
):
    pool = await sleeping_pool(workers)

    async def refuse(verb, plural, _key, body):
        phases = ("Promoting", "Complete") if lost == "Promoting" else (lost,)
        if (verb, plural) == ("status", POOLS.plural) and body["rollout"]["phase"] in phases:
            raise ApiError(503, "unavailable")

    async def die_once_it_runs(image):
        await seconds_until(lambda: pool.image == image, 20)
        await world.stop_leader()
        world.api.before_write = None
        await world.change_leader()

    world.api.before_write = refuse
    pool.put("throws")
    await (die_once_it_runs("throws") if lost == "Promoting" else pool.reaches("Complete"))
    await send(pool, 5)
    if lost == "RolledBack":
        await die_once_it_runs("v1")
    await pool.reaches("RolledBack", 20)
    await settle()
    assert pool.image == "v1"


async def test_a_short_outage_on_probation_rolls_nothing_back(workers):
    pool = await sleeping_pool(workers)
    await promote(pool, "v2")
    workers.rates["pool"], workers.is_provider_down = 4, True
    await settle(6)
    workers.is_provider_down = False
    await settle(20)
    assert (pool.rollout["reason"], pool.image) == ("PassedProbation", "v2")


async def test_if_the_release_before_fails_too_the_pool_says_so_and_stays(world, workers):
    pool = await sleeping_pool(workers)
    await promote(pool, "v2")
    workers.rates["pool"], workers.is_provider_down = 2, True
    await seconds_until(lambda: pool.rollout["reason"] == "BothFailing", 30)
    await settle()
    assert (pool.rollout["phase"], pool.image) == ("RolledBack", "v1")
    assert "The release before has since failed" in world.events("BothFailing")[0]

    workers.is_provider_down = False
    pool.ask("retry")
    await pool.reaches("Complete")
    assert pool.image == "v2"


async def test_a_step_that_always_failed_is_not_held_against_the_next_release(workers):
    pool = await sleeping_pool(workers)
    workers.is_provider_down = True
    await send(pool, 60)
    await seconds_until(lambda: not workers.all)
    await pool.world.change_leader()
    await promote(pool, "v2")
    await send(pool, 60)
    await settle(15)
    assert pool.rollout["phase"] == "Complete"


@pytest.mark.parametrize("is_asleep", [True, False])
async def test_a_release_that_drops_a_field_of_real_inputs_runs_none_of_them(
    world, workers, is_asleep
):
    pool = await sleeping_pool(workers)
    await world.change_leader()  # which must still know what v1 reads
    workers.sends_language = True
    if is_asleep:
        await promote(pool, "renames")
    workers.rates["pool"] = 2
    await settle(0 if is_asleep else 3)
    pool.put("renames")

    await pool.reaches("RolledBack", 10)

    await settle(5)
    assert (pool.rollout["reason"], pool.image) == ("FieldDropped", "v1")
    assert "step pool have input.language," in world.condition()["message"]
    assert ("renames" in workers.steps_by_image, sum(world.redis.waiting.values())) == (False, 0)
    assert not any(each.dropped_fields for each in world.redis.directives.values())


async def test_a_release_has_served_only_once_a_heartbeat_has_said_what_it_reads(world):
    await world.begin("pool")
    running = {"running": {"startedAt": timestamp(now())}}
    world.put_pod(
        "p",
        world.template(),
        containerStatuses=[{"name": "worker", "ready": True, "state": running}],
    )
    await settle()
    assert "servedReleases" not in world.pool()["status"]


async def test_a_field_that_nobody_sends_may_be_dropped(world, workers):
    pool = await sleeping_pool(workers)
    await promote(pool, "renames")
    await send(pool, 60)
    await seconds_until(lambda: pool.rollout["reason"] == "PassedProbation", 310)
    assert not any(each.dropped_fields for each in world.redis.directives.values())


async def test_undo_goes_back_at_once_and_promote_ends_probation(world, workers):
    pool = await sleeping_pool(workers)
    await promote(pool, "v2")
    await send(pool, 1)
    await seconds_until(lambda: not workers.all)
    await promote(pool, "throws")
    await world.change_leader()
    pool.ask("undo")
    assert await seconds_until(lambda: pool.image == "v2") < 1
    assert (pool.rollout["phase"], pool.rollout["reason"]) == ("RolledBack", "Undone")

    pool.ask("retry")
    await pool.reaches("Complete", 5)
    pool.ask("promote")
    await send(pool, 20)
    await settle(15)
    assert (pool.image, pool.rollout["reason"]) == ("throws", "PromotedByHand")


async def test_undo_says_so_if_another_pool_has_taken_a_queue_of_the_release_before(world, workers):
    pool = await sleeping_pool(workers)
    pool.put(steps=["pool", "moved"])
    await pool.reaches("Complete")
    await send(pool, 1)
    pool.put("v2", steps=["pool"])
    await pool.reaches("Complete")
    world.put_pool("other", steps=["moved"])
    await settle()
    pool.ask("undo")
    await settle()
    assert (pool.image, world.reason("other")) == ("v2", "Idle")
    assert "could not go back" in world.condition(kind="Unjudged")["message"]


@pytest.mark.parametrize("is_asleep", [True, False])
async def test_the_last_log_lines_are_saved_in_a_secret_and_nowhere_else(world, workers, is_asleep):
    pool = await sleeping_pool(workers)
    workers.rates["pool"] = 0 if is_asleep else 20
    await settle()
    pool.put("throws")
    if is_asleep:
        await pool.reaches("Complete")
        await send(pool, 5)
    await pool.reaches("RolledBack")
    (bad,) = (each.name for each in workers.all if each.image == "throws")
    await settle()

    secret = world.get(SECRETS, "pool-rollback-logs")
    assert f"a line of worker in {bad}" in b64decode(secret["data"]["log"]).decode()
    assert secret["metadata"]["ownerReferences"][0]["uid"] == world.pool()["metadata"]["uid"]
    assert "kubectl durable rollout logs pool" in world.condition()["message"]
    assert "a line of" not in str(world.api.objects)


async def test_a_pool_whose_deployment_has_no_release_becomes_guarded_with_no_rollout(
    world, workers
):
    """As one from 0.1.0 does, whose stored spec has no strategy."""
    pool = await sleeping_pool(workers)
    pool.put(scaling=ONE_POD, rollout=ROLLING)
    await settle()
    await world.stop_leader()
    deployment, started = world.get(DEPLOYMENTS), list(workers.started)
    del deployment["metadata"]["annotations"][RELEASE_ANNOTATION]
    world.api.store(DEPLOYMENTS, deployment)
    del pool.spec["rollout"]
    pool.put()

    await world.change_leader()

    assert (pool.rollout["reason"], workers.started) == ("Stable", started)
    assert (world.reason(), world.condition(kind="Unjudged")) == ("Serving", {})
    pool.put("missing")
    await pool.reaches("RolledBack", 30)


async def test_a_suspended_pool_is_ready_and_its_release_is_tried_when_it_is_resumed(
    world, workers
):
    pool = await sleeping_pool(workers)
    pool.put("missing", suspend=True)
    await settle()
    assert (world.condition()["status"], pool.image) == ("True", "v1")
    pool.put(suspend=False)
    await pool.reaches("RolledBack", 30)


@pytest.mark.parametrize("has_served", [False, True])
async def test_a_pool_does_not_stay_on_a_release_before_that_has_never_started(
    world, workers, has_served
):
    """A first release is not proved. One that has served may only be hard to pull for a while."""
    pool = await sleeping_pool(workers, "v1" if has_served else "missing")
    await promote(pool, "v2")
    workers.unpullable.add("v1")
    workers.is_provider_down = True
    await send(pool, 5)
    await pool.reaches("RolledBack", 15)
    workers.is_provider_down = False
    await world.change_leader()

    world.send(jobs=3)
    await settle(40)

    end = (pool.rollout["reason"], pool.image, sum(world.redis.waiting.values()))
    assert end == (("StepsFailing", "v1", 3) if has_served else ("StableNotWorking", "v2", 0))
    assert world.condition()["status"] == str(not has_served)


async def test_a_retry_compares_the_fields_that_the_release_reads_now(workers):
    """As when its image has been built again under the same tag."""
    pool = await sleeping_pool(workers)
    workers.sends_language = True
    await promote(pool, "renames")
    workers.rates["pool"] = 2
    await pool.reaches("RolledBack", 10)
    await settle()

    workers.rebuilt["renames"] = "v2"
    pool.ask("retry")

    await pool.reaches("Complete", 90)
    assert "droppedFields" not in pool.rollout


@pytest.mark.parametrize(
    ("kills", "successes", "end"), [(15, 0, "v2"), (16, 2, "v1"), (16, 20, "v2")]
)
async def test_a_release_that_keeps_running_out_of_memory_goes_back(workers, kills, successes, end):
    """Its failures are never counted, since each container dies before its next heartbeat."""
    pool = await sleeping_pool(workers)
    await promote(pool, "v2")
    pool.put(scaling=ONE_POD)
    await send(pool, successes)
    await settle()

    for _ in range(kills):
        (worker,) = workers.all
        worker.taken["pool"] = 0
        worker.die_and_restart("OOMKilled")
        await settle()

    assert pool.image == end
    if end == "v1":
        assert "ran out of memory 16 times" in pool.world.condition()["message"]
