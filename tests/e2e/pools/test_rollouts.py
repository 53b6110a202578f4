"""Guarded rollouts on real pods."""

import pytest

from durable_pools.wire.durations import parse_duration
from tests import rollouts
from tests.cluster import stages
from tests.support.kube import condition, kubectl
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(400)


@pytest.mark.waits
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        pytest.param(fault, reason, marks=() if fault in ("none", "throws") else pytest.mark.long)
        for fault, reason in ({"none": "Passed"} | rollouts.BAD_RELEASES).items()
    ],
)
def test_no_release_fails_a_run_and_only_a_good_one_stays(team, fault, reason):
    # The default tolerance would take over twice as long to pass the good one.
    rollout = rollouts.run(
        team, fault, timeout=180 if fault == "none" else 120, failureTolerance="3%"
    )

    phase = "Complete" if fault == "none" else "RolledBack"
    reasons = {reason, "RunnerCrashing"} if fault == "crashes" else {reason}
    assert (rollout.status["phase"], rollout.status["reason"] in reasons) == (phase, True)
    assert (rollout.harmed, rollout.results) == ([], rollout.runs)
    assert parse_duration(rollout.observed_wait) <= 10
    assert (team.plugin("rollout", "status", "pool").returncode == 0) == (phase == "Complete")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"worker": {"image": "localhost/absent:1"}}, "ImagePullFailed"),
        pytest.param(
            {"worker": {"app": "absent:worker"}}, "RunnerCrashing", marks=pytest.mark.long
        ),
        ({"steps": ["work", "absent"]}, "HandlerMissing"),
    ],
    ids=["pull", "import", "step"],
)
def test_a_release_that_cannot_start_is_rolled_back_at_zero(team, change, reason):
    team.add_pool()
    team.says("Idle")

    team.edit_pool(**change)

    followed = team.plugin("rollout", "status", "pool", "--timeout=2m")
    assert (followed.returncode, "RolledBack" in followed.stderr) == (1, True)
    assert (team.status()["rollout"]["reason"], team.events("Judging")) == (reason, [])
    assert condition(team.pool(), "Ready")["reason"] == "RolledBack"
    assert team.engine().outputs()[0]["n"] == 0


def test_a_rollout_is_steered_from_kubectl_and_an_old_image_is_only_proved(team):
    team.add_pool(rollout={"minJudgingTime": "10m"})
    team.says("Idle")
    assert "needs it to be" in team.plugin("rollout", "abort", "pool").stderr
    rollouts.release(team, "none")

    assert "RolledBack" in team.plugin("rollout", "abort", "pool").stdout
    assert team.plugin("rollout", "retry", "pool").returncode == 0
    team.says("Judging")
    assert "Judging" in team.plugin("status", "pool").stdout
    assert "gave up" in team.plugin("rollout", "status", "pool", "--timeout=1s").stderr
    assert team.plugin("rollout", "promote", "pool").returncode == 0
    assert "Complete" in team.plugin("rollout", "status", "pool").stdout

    team.edit_pool(worker={"image": stages.FIRST_TESTS})
    assert "too old to take a share" in team.says("ImageTooOld", kind="Unjudged")


@pytest.mark.parametrize("strategy", [pytest.param("Rolling", marks=pytest.mark.long), "Guarded"])
def test_a_pool_with_no_spare_quota_finishes_a_rollout(team, strategy):
    kubectl("create", "quota", "pods", "--hard=pods=2", "-n", team.name)
    rollout = {"strategy": strategy, "maxSurge": 0, "maxUnavailable": 1, "maxJudgingTime": "2s"}
    team.add_pool(scaling={"minReplicas": 2, "maxReplicas": 2}, rollout=rollout)
    team.says("Serving")
    before = team.pods().keys()

    rollouts.release(team, "none")

    followed = team.plugin("rollout", "status", "pool", "--timeout=3m")
    assert followed.returncode == 0, followed.stderr
    until(lambda: team.status()["ready"] == "2/2" and not team.pods().keys() & before, 60)


def test_doctor_proves_a_sleeping_pools_image(team):
    team.add_pool(rollout={"strategy": "Rolling"})
    team.says("Idle")
    assert "A pod has started" in team.plugin("doctor", "pool", "--start").stdout
    until(lambda: not team.pods(), 60, every=0.25)

    team.edit_pool(steps=["work", "absent"])
    team.says("Idle")
    found = team.plugin("doctor", "pool", "--start")
    assert (found.returncode, "HandlerMissing" in found.stdout) == (1, True)
