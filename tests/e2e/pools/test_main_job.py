"""The real engine's workflows on real pods, each under its own Redis login."""

import json

import pytest
import redis

from tests.support import chart
from tests.support.waiting import throughout, until

LEASE = 3


def test_from_zero_to_several_pods_and_back_with_every_output_right(team, admin):
    team.add_pool(concurrency=2)
    team.says("Idle")
    assert team.pods() == {}

    outputs = team.engine(60, seconds=1).outputs()

    assert [output["n"] for output in outputs] == list(range(60))
    assert len({output["pod"] for output in outputs}) == 3
    assert len(team.starts()) == 60
    until(lambda: not team.pods(), 90, every=0.2)
    team.says("Idle")
    assert team.events("ScaledUp")[0].startswith("From 0 to ")
    assert " to 0 pods. " in team.events("ScaledDown")[-1]
    assert [entry for entry in admin.acl_log(100) if team.name in entry["username"]] == []

    # The profile's last write is made with the status that lists no pod, and then it stays.
    until(lambda: "pods" not in team.status(), every=0.2)
    profile = json.loads(team.plugin("top", "pool", "--json").stdout)["profile"]
    (step,) = (each for each in profile["steps"] if each["finished"])
    # A pod that is told to stop may remove its heartbeat before its last step has been read.
    assert 50 <= step["finished"] <= 60
    assert step["failed"] == 0
    assert min(step["perSecond"], step["waitP95Seconds"]) > 0
    assert step["durationP95Seconds"] > 0.9  # an estimate, from a histogram
    start = profile["start"]
    assert start["pods"] >= 3
    assert min(start[f"{part}Seconds"] for part in ("scheduling", "image", "lifespan")) >= 0
    assert min(start["workerSeconds"], start["importSeconds"]) > 0
    assert profile["memory"]["suggestedMib"] > profile["memory"]["peakMib"] > 20
    assert profile["memory"]["requestMib"] > 0
    assert profile["cpu"]["suggestedMillicores"] > profile["cpu"]["sustainedMillicores"]
    assert "Suggested: " in team.plugin("top", "pool").stdout


@pytest.mark.parametrize(
    "change",
    [
        {"scaling": {"minReplicas": 1, "maxReplicas": 1}},
        {"worker": {"processes": 2}, "rollout": {"strategy": "Rolling"}},
    ],
    ids=["scale-down", "rollout"],
)
def test_a_step_longer_than_its_lease_runs_once_while_its_pod_is_removed(team, change):
    """Both pods are busy, so a busy one must go. A pod that stays is there to sweep."""
    pinned = {"minReplicas": 2, "maxReplicas": 2}
    team.add_pool(concurrency=2, worker={"leaseDuration": f"{LEASE}s"}, scaling=pinned)
    team.says("Serving")
    engine = team.engine(3, hold=True)
    until(lambda: len(team.starts()) == 3)

    team.edit_pool(**change)

    draining = until(lambda: team.pods(draining=True), 60, every=0.2).keys()
    until(lambda: team.status()["drainingReplicas"], every=0.2)
    throughout(3 * LEASE, lambda: len(team.starts()) == 3 and engine.is_running)
    team.release()
    assert draining <= {output["pod"] for output in engine.outputs()}
    assert len(team.starts()) == 3
    until(lambda: not team.pods(draining=True), every=0.2)


def test_a_killed_pods_step_completes_elsewhere(team, kube):
    team.add_pool(worker={"leaseDuration": f"{LEASE}s", "drainTimeout": "1h"})
    team.says("Idle")
    engine = team.engine(hold=True)
    ((step, first),) = until(team.starts, 60)

    kube.delete("pods", team.name, first, gracePeriodSeconds=0)

    ((again, second),) = until(lambda: team.starts()[1:], 90)
    team.release()
    assert (again, engine.outputs()[0]["pod"]) == (step, second)
    assert second != first


def test_two_namespaces_on_one_redis_do_not_cross(new_team):
    first = new_team()
    teams = [first, new_team(f"{first.name}-b")]
    for team in teams:
        team.add_pool(concurrency=8, scaling={"maxReplicas": 1})
    for team in teams:
        team.says("Idle")

    engines = [team.engine(30) for team in teams]

    for team, engine, other in zip(teams, engines, reversed(teams), strict=True):
        assert [(o["n"], o["book"]) for o in engine.outputs()] == [
            (n, team.name) for n in range(30)
        ]
        for url in (team.url, chart.outside_url(team.secret())):
            client = redis.Redis.from_url(url)
            for key in (
                other.status()["queues"][0]["key"],
                f"bull:durable-{other.name}-results:wait",
            ):
                with pytest.raises(redis.exceptions.NoPermissionError):
                    client.lpush(key, "forged")
        assert int(team.secret()["db"]) > 0
        assert [key for key in team.redis.scan_iter() if f"{other.name}-results" in key] == []
