"""Scaling, as only real pods can show it."""

import json

import pytest

from tests.support.bus import BullBus
from tests.support.kube import kubectl
from tests.support.node import Adapter
from tests.support.waiting import until

PROTECTED = "cluster-autoscaler.kubernetes.io/safe-to-evict"


def test_scale_down_takes_the_idle_pods_and_spares_the_busy_one(team):
    team.add_pool(scaling={"minReplicas": 3})
    until(lambda: team.status().get("readyReplicas") == 3, 90)
    engine = team.engine(hold=True)
    ((_, busy),) = until(team.starts)

    def marks():
        return {n: p["metadata"]["annotations"].get(PROTECTED) for n, p in team.pods().items()}

    until(lambda: {name for name, mark in marks().items() if mark == "false"} == {busy}, every=0.2)
    assert team.pods()[busy]["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true"
    team.edit_pool(scaling={"minReplicas": 0, "maxReplicas": 1})

    assert until(lambda: len(pods := team.pods(draining=False)) == 1 and pods).keys() == {busy}
    team.release()
    assert engine.outputs()[0]["pod"] == busy


@pytest.mark.throughput
def test_a_saturated_downstream_is_found_and_the_pool_backs_off(team):
    team.add_pool(steps=["contend"], concurrency=8, scaling={"maxReplicas": 1})
    team.says("Idle")
    bus = BullBus(team.redis, f"durable-{team.name}")
    ids = ({"runId": f"r{n}", "seq": 0, "stepId": f"r{n}:0"} for n in range(6000))
    bus.flood("contend", (json.dumps(each | {"name": "contend"}) for each in ids))
    until(lambda: bus.result_count() > 300, 60, every=0.2)

    team.edit_pool(scaling={"maxReplicas": 3})

    until(lambda: team.replicas() == 3)
    assert "saturated" in team.says("DownstreamSaturated", kind="ScalingLimited", timeout=120)
    assert team.replicas() < 3


def test_a_python_workflow_starts_while_its_pool_has_no_pod(team):
    team.add_pool(workflows=["pyflow"])
    until(lambda: team.status().get("workflowsReadFrom"), 90, "a pod to give the versions", 0.2)
    team.says("Idle")
    until(lambda: not team.pods(), 60, every=0.2)
    until(lambda: team.redis.keys(f"durable-{team.name}-worker-heartbeat:pyflow:*"))
    assert team.engine(2, options={"workflow": "pyflow"}).outputs() == [{"flow": 0}, {"flow": 1}]


def test_a_dead_containers_step_restarts_without_waiting_for_its_lease(team):
    team.add_pool(steps=["kill-container"], worker={"leaseDuration": "1h"})
    team.says("Idle")
    assert team.engine(step="kill-container").outputs() == [{"n": 0}]
    assert len(team.starts()) == 2


def test_an_adonis_pool_scales_from_zero_for_the_real_adapter(new_team, admin):
    team = new_team(transport="adonis-queue")
    team.add_pool(concurrency=4, worker={"pollIntervalMs": 50})
    team.says("Idle")
    prefix = f"durable-{team.name}"
    with Adapter(team.url) as adapter:
        for n in range(8):
            adapter.dispatch(f"{prefix}:tasks:work@{team.name}", "work", {"n": n}, f"run-{n}")
        outputs = [adapter.take(f"{prefix}:results", 90)["output"]["n"] for _ in range(8)]
    assert sorted(outputs) == list(range(8))
    until(lambda: team.replicas() == 0, 60, every=0.2)
    assert [entry for entry in admin.acl_log(100) if f"pool_{team.name}" in entry["username"]] == []


def test_a_pool_explains_its_scaling_and_its_traffic_can_be_replayed(team, tmp_path):
    team.add_pool(concurrency=4, scaling={"maxReplicas": 1, "idleTimeout": "auto"})
    team.says("Idle")
    assert "has seen no step" in team.plugin("trace", "pool").stderr
    team.engine(12, seconds=0.5).outputs()

    until(lambda: "of 12 steps on time" in team.plugin("status", "pool").stdout, 60, every=1)
    traced = team.plugin("trace", "pool")
    (tmp_path / "t.csv").write_text(traced.stdout)
    flags = traced.stderr.partition("--sweep")[2].split()
    simulated = kubectl("durable", "simulate", str(tmp_path / "t.csv"), "--json", *flags)
    figures = json.loads(simulated.stdout)
    assert figures["steps"] == 12
    assert figures["workPodSeconds"] == pytest.approx(12 * 0.5 / 4, rel=0.5)
