"""Guarded rollouts, from the edit to the verdict, with whatever may happen on the way."""

import pytest

from durable_operator.cluster.client import DEPLOYMENTS, POOLS
from tests.e2e.tenant import merged
from tests.unit.controllers.world import now, seconds_until, settle

pytestmark = pytest.mark.looptime

# With this tolerance, a good release passes after minJudgingTime. The default would take longer.
GUARDED = {"rollout": {"failureTolerance": "3%"}, "concurrency": 8, "scaling": {"maxReplicas": 2}}


@pytest.fixture
def pool(workers):
    return Pool(workers)


class Pool:
    def __init__(self, workers):
        self.workers, self.world, self.spec = workers, workers.world, GUARDED

    async def begin(self, **spec):
        """The image v1, with 20 steps a second."""
        await self.workers.begin()
        self.workers.rates["pool"] = 20
        self.put("v1", **spec)
        await settle(20)

    def put(self, image=None, **spec):
        self.spec = merged(self.spec, spec | ({"worker": {"image": image}} if image else {}))
        self.world.put_pool(**self.spec)

    def annotate(self, name, value):
        metadata = {"annotations": {f"durablepools.dev/{name}": value}}
        self.world.api.store(POOLS, merged(self.world.pool(), {"metadata": metadata}))

    def ask(self, verb):
        self.annotate("rollout", f"{verb} {self.world.pool()['metadata']['generation']} {now()}")

    @property
    def rollout(self):
        body = self.world.pool()
        is_current = (
            body.get("status", {}).get("observedGeneration") == body["metadata"]["generation"]
        )
        return body["status"].get("rollout", {}) if is_current else {}

    @property
    def image(self):
        return self.world.template()["spec"]["containers"][0]["image"]

    async def reaches(self, phase, most=180):
        return await seconds_until(lambda: self.rollout.get("phase") == phase, most)


async def test_a_good_release_takes_its_share_and_is_promoted(world, workers, pool):
    await pool.begin()
    before = workers.steps_by_image["v1"]
    pool.put("v2")
    await pool.reaches("Judging")
    assert (world.condition()["status"], pool.image) == ("Unknown", "v1")
    await settle(50)
    stable, candidate = workers.steps_by_image["v1"] - before, workers.steps_by_image["v2"]
    assert candidate / (stable + candidate) == pytest.approx(0.1, abs=0.02)

    await pool.reaches("Complete", 30)

    await settle()
    assert (pool.rollout["reason"], world.condition()["status"]) == ("Passed", "True")
    assert (set(workers.images()), len(world.api.objects[DEPLOYMENTS])) == ({"v2"}, 1)
    assert [len(world.events(x)) for x in ("Proving", "Judging", "Complete")] == [1, 1, 1]


async def test_a_bad_release_is_rolled_back_and_the_stable_one_goes_on_scaling(
    world, workers, pool
):
    await pool.begin()
    pool.put("throws")
    await pool.reaches("RolledBack", 30)
    await settle()
    ready = world.condition()
    assert (ready["status"], ready["reason"]) == ("False", "RolledBack")
    assert "times on the new release" in ready["message"]
    assert "KeyError" in world.events("RolledBack")[0]
    assert world.condition(kind="Stalled")["status"] == "True"
    assert world.reason(kind="StepsFailing") == "AsUsual"
    assert (set(workers.images()), workers.steps_by_image["throws"] < 30) == ({"v1"}, True)

    workers.rates["pool"] = 0
    await seconds_until(lambda: not workers.all)
    world.send()
    await seconds_until(lambda: workers.images() == ["v1"], 3)
    assert not [
        write for write in world.api.writes if write[1] == POOLS.plural and write[0] != "status"
    ]


@pytest.mark.parametrize(("image", "reason"), [("v1", "Stable"), ("v3", "Passed")])
async def test_the_old_spec_or_a_newer_one_clears_a_rollback(world, workers, pool, image, reason):
    await pool.begin()
    pool.put("throws")
    await pool.reaches("RolledBack")
    pool.put(image)
    await pool.reaches("Complete")
    assert (pool.rollout["reason"], world.condition()["status"]) == (reason, "True")
    assert world.condition(kind="Stalled") == {}


async def test_an_image_that_cannot_be_pulled_is_found_out_at_zero(world, workers, pool):
    await pool.begin()
    workers.rates.clear()
    await seconds_until(lambda: not workers.all)
    pool.put("missing")
    await pool.reaches("RolledBack", 30)
    await settle()
    assert (pool.rollout["reason"], pool.image, workers.all) == ("ImagePullFailed", "v1", [])


@pytest.mark.parametrize(("seconds", "end"), [(120, "Passed"), (400, "NotConsuming")])
async def test_a_release_has_its_startup_timeout_to_start_in(world, workers, pool, seconds, end):
    await pool.begin()
    workers.silent_seconds = seconds
    pool.put("v2")
    await pool.reaches("Complete" if end == "Passed" else "RolledBack", 600)
    assert (pool.rollout["reason"], world.events("NotConsuming")) == (end, [])


async def test_with_no_traffic_and_no_probation_it_keeps_no_pods_and_promotes_in_the_end(
    world, workers, pool
):
    await pool.begin()
    workers.rates.clear()
    await seconds_until(lambda: not workers.all)
    pool.put("v2", rollout={"maxJudgingTime": "5m", "probationTime": "0s"})
    await pool.reaches("Judging")
    await settle(10)
    assert workers.all == []
    assert await pool.reaches("Complete", 400) == pytest.approx(290, abs=10)
    assert (pool.image, world.reason(kind="Unjudged")) == ("v2", "NoEvidence")


async def change_leader(world, _pool):
    await world.change_leader()


async def restart_redis(world, _pool):
    world.redis.is_up = False
    world.redis.users.clear()
    world.redis.directives.clear()
    await settle(20)
    world.redis.is_up = True


async def suspend(_world, pool):
    pool.put(suspend=True)
    await settle(120)
    assert not any(
        each["spec"]["replicas"] for each in pool.world.api.objects[DEPLOYMENTS].values()
    )
    pool.put(suspend=False)


async def rotate(world, _pool):
    world.rotate()
    await settle()


async def edit_scaling(_world, pool):
    pool.put(scaling={"targetWait": "20s"})


@pytest.mark.parametrize("event", [change_leader, restart_redis, suspend, rotate, edit_scaling])
@pytest.mark.parametrize(
    ("image", "phase"),
    [
        *(("v2", phase) for phase in ("Proving", "Judging", "Promoting", "Complete")),
        *(("throws", phase) for phase in ("Proving", "Judging", "RolledBack")),
    ],
)
async def test_every_phase_comes_to_the_same_end(world, workers, pool, image, phase, event):
    await pool.begin()
    pool.put(image)
    await pool.reaches(phase)
    await event(world, pool)
    end, serving = ("Complete", "v2") if image == "v2" else ("RolledBack", "v1")

    await pool.reaches(end)

    await settle(30)
    assert (pool.rollout["phase"], set(workers.images())) == (end, {serving})
    assert pool.rollout["reason"] == ("Passed" if image == "v2" else "StepsFailing")
    assert workers.started.count("throws") <= (1 if phase == "RolledBack" else 2)
    assert len(world.api.objects[DEPLOYMENTS]) == 1


@pytest.mark.parametrize("phase", ["Proving", "Judging", "Promoting"])
async def test_a_second_edit_is_judged_afresh(workers, pool, phase):
    await pool.begin()
    pool.put("v2")
    await pool.reaches(phase)
    pool.put("throws")
    await pool.reaches("RolledBack")
    await settle()
    assert set(workers.images()) == {"v2" if phase == "Promoting" else "v1"}


async def test_promote_abort_and_retry(world, pool):
    await pool.begin()
    pool.put("v2")
    await pool.reaches("Judging")
    pool.ask("abort")
    await pool.reaches("RolledBack", 2)
    assert pool.rollout["reason"] == "Aborted"
    pool.ask("retry")
    await pool.reaches("Judging", 5)
    pool.ask("promote")
    await pool.reaches("Complete", 5)
    assert (pool.image, world.reason(kind="Unjudged")) == ("v2", "PromotedByHand")

    pool.put("throws")  # with the request to promote still in its annotation
    await world.change_leader()
    await pool.reaches("RolledBack")


async def test_an_image_that_is_too_old_to_share_is_proved_and_says_what_it_missed(world, pool):
    await pool.begin()
    pool.put("old")
    await pool.reaches("Complete", 10)
    assert "too old to take a share" in world.condition(kind="Unjudged")["message"]


async def test_a_new_step_is_the_candidates_alone_and_a_dropped_one_stays_served(workers, pool):
    await pool.begin()
    pool.put("v1", steps=["pool", "dropped"])
    await pool.reaches("Complete")
    workers.rates |= {"added": 2, "dropped": 2}
    pool.put("v2", steps=["pool", "added"])
    await pool.reaches("Judging")
    await settle(20)
    waiting = pool.world.redis.waiting
    assert [waiting[f"bull:durable-tasks-{step}:"] for step in ("added", "dropped")] == [0, 0]
    await pool.reaches("Complete")
    assert pool.world.steps() == "added,pool"


@pytest.mark.parametrize(("image", "end"), [("v2", "Complete"), ("throws", "RolledBack")])
async def test_a_pool_with_no_spare_node_gives_one_up_to_its_candidate(workers, pool, image, end):
    await pool.begin()
    workers.nodes = 2
    pool.put(scaling={"minReplicas": 2}, rollout={"maxSurge": 0, "maxUnavailable": 1})
    await settle()
    pool.put(image)
    await pool.reaches("Judging")
    assert workers.images() == sorted(["v1", image])
    await pool.reaches(end)
    await settle()
    assert workers.images() == ["v2" if end == "Complete" else "v1"] * 2


async def test_becoming_guarded_replaces_no_pod_and_guards_the_same_edit(workers, pool):
    await pool.begin(rollout={"strategy": "Rolling"}, scaling={"minReplicas": 1, "maxReplicas": 1})
    pool.put("throws", rollout={"strategy": "Guarded"})
    await pool.reaches("RolledBack")
    assert workers.started == ["v1", "throws"]


async def test_a_rolling_pool_says_that_its_steps_have_begun_to_fail(world, workers, pool):
    await pool.begin()
    pool.put("throws", rollout={"strategy": "Rolling"})
    assert await seconds_until(lambda: world.reason(kind="StepsFailing") == "StepsFailing") < 10
    await settle()
    assert "Step pool failed" in world.events("StepsFailing")[0]
    assert "is KeyError" in world.condition(kind="StepsFailing")["message"]
    pool.put("v1")
    assert await seconds_until(lambda: world.reason(kind="StepsFailing") == "AsUsual") < 90


@pytest.mark.parametrize("kills_stable_too", [False, True])
async def test_a_candidates_death_is_judged_once_the_stable_release_has_run_its_jobs(
    workers, pool, kills_stable_too
):
    await pool.begin()
    pool.put("v2")
    await pool.reaches("Judging")
    await settle(5)
    candidate, stable = (next(x for x in workers.all if x.image == each) for each in ("v2", "v1"))

    candidate.die_and_restart()
    stable.is_isolating = True
    await settle(3)
    taken = workers.steps_by_image["v2"]
    await settle(90)
    assert (pool.rollout["phase"], workers.steps_by_image["v2"]) == ("Judging", taken)
    stable.is_isolating = False
    if kills_stable_too:
        stable.die_and_restart()

    await pool.reaches("Complete" if kills_stable_too else "RolledBack")
    assert pool.rollout["reason"] == ("Passed" if kills_stable_too else "RunnerCrashing")
