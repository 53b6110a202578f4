"""An upgrade from 0.1.0, with a draining pod, a rotated password and jobs queued at zero."""

import pytest
import redis

from tests.e2e.upgrade.installation import installed, stored
from tests.support import chart, release
from tests.support.kube import kubectl
from tests.support.waiting import throughout, until


@pytest.fixture
def old(kube):
    with installed(kube, release.FIRST) as installation:
        yield installation


@pytest.mark.timeout(500)
@pytest.mark.long
def test_an_upgrade_rolls_no_pod_changes_no_secret_and_the_old_image_goes_on_working(old):
    teams = team, paused = old.team("running"), old.team("queued")
    pinned = {"minReplicas": 1, "maxReplicas": 1}
    team.add_pool("busy", workflows=["pyflow"], concurrency="adaptive", scaling=pinned)
    paused.add_pool("paused", steps=["other"], suspend=True, allowStartRuns=True)
    team.says("Serving", "busy")
    paused.says("Idle", "paused")
    running, queued = (
        team.engine(hold=True, options={"wait": 400}),
        paused.engine(3, "other", {"wait": 400}),
    )
    until(team.starts)
    # That step's pod is left draining, with a password that has since been rotated.
    old_login = team.secret("busy-redis")
    kubectl("annotate", "-n", team.name, "dwp/busy", "durablepools.dev/rotate=1")
    until(lambda: team.pods("busy", draining=True), 90, every=0.2)
    until(lambda: paused.status("paused").get("waiting") == 3)
    before = [stored(each, becomes_guarded=True) for each in teams]

    old.upgrade()

    until(lambda: all(t.broker()["status"].get("grantedNamespaces") == [t.name] for t in teams), 60)
    team.edit_pool("busy", scaling={"targetWait": "3s"})
    team.says("Serving", "busy")
    throughout(
        3, lambda: [stored(each, becomes_guarded=True) for each in teams] == before, every=0.3
    )
    for pool in (team.pool("busy"), paused.pool("paused")):
        rollout = pool["status"]["rollout"]
        assert (rollout["phase"], rollout["reason"]) == ("Complete", "Stable")
    assert redis.Redis.from_url(chart.outside_url(old_login)).ping()

    team.release()
    assert (len(running.outputs()), len(team.starts())) == (1, 1)
    paused.edit_pool("paused", suspend=False)
    assert sorted(output["n"] for output in queued.outputs()) == [0, 1, 2]
    until(lambda: not paused.pods("paused"), 90, every=0.5)
    assert len(paused.engine(2, "other").outputs()) == 2
