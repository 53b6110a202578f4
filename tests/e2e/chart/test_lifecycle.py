"""These disturb the chart's own operator and Redis, so they run last, and in this order."""

import json

import pytest

from tests import rollouts
from tests.e2e.pools.test_releases import asleep, followed, rollout_of
from tests.support import chart
from tests.support.kube import kubectl, run
from tests.support.waiting import until

OPERATOR = "deployment/durable-operator", f"--namespace={chart.NAMESPACE}"


@pytest.mark.long
@pytest.mark.timeout(400)
def test_probation_survives_a_new_leader(team, kube):
    team.add_pool()
    team.says("Idle")
    bus = team.bus()
    rollouts.release(team, "throws")
    assert followed(team).returncode == 0
    for n in range(3):
        bus.dispatch("work", {"n": n})
    until(lambda: rollout_of(team)["probation"]["failures"] == 3, 60)
    asleep(team)

    leader = until(lambda: chart.leader(kube))
    kube.delete("pods", chart.NAMESPACE, leader)
    until(lambda: chart.leader(kube) not in (None, "", leader), 60, every=0.5)
    for n in range(2):
        bus.dispatch("work", {"n": n})

    assert "failed 5 of its first 5 calls" in team.says("RolledBack", timeout=90)
    until(lambda: "FAULT" not in json.dumps(team.deployment()["spec"]))


def test_with_no_leader_a_tenant_is_told_that_the_status_is_stale(team, kube, admin, tmp_path):
    team.add_pool()
    team.says("Idle")
    viewer = "--clusterrole=view", f"--serviceaccount={team.name}:default"
    kubectl("create", "rolebinding", "viewer", *viewer, "-n", team.name)
    config = json.loads(kubectl("config", "view", "--raw", "-o", "json").stdout)
    token = kubectl("create", "token", "default", "-n", team.name).stdout.strip()
    config["users"][0]["user"] = {"token": token}
    (tmp_path / "tenant").write_text(json.dumps(config))

    def status():
        return team.plugin("status", "pool", f"--kubeconfig={tmp_path / 'tenant'}").stdout

    assert ("Idle" in status(), "stale" in status()) == (True, False)
    kubectl("scale", *OPERATOR, "--replicas=0")
    try:
        until(lambda: "stale" in status(), 60)
        assert "There is no work" not in status()
    finally:
        kubectl("scale", *OPERATOR, "--replicas=2")
    until(lambda: "stale" not in status(), 90)


@pytest.mark.long
@pytest.mark.timeout(600)
def test_an_operator_with_a_twentieth_of_a_core_starts_and_stays_up(team, kube):
    starved = "--set=operator.resources.limits.cpu=50m,operator.replicas=1", "--timeout=7m"
    run(*chart.install_command("--reuse-values", *starved))
    try:
        until(lambda: chart.leader(kube) in chart.operators(kube), 90, every=0.5)
        team.add_pool(scaling={"minReplicas": 1, "maxReplicas": 1})
        team.says("Serving", timeout=120)
        (pod,) = chart.operators(kube).values()
        assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
    finally:
        run("helm", "rollback", "durable-pools", "--wait", f"--namespace={chart.NAMESPACE}")


@pytest.mark.timeout(300)
def test_an_upgrade_rolls_no_worker_and_an_uninstall_leaves_pools_working(team, kube):
    team.add_pool(scaling={"minReplicas": 1, "maxReplicas": 1})
    team.says("Serving")
    pods, generation = team.pods().keys(), team.deployment()["metadata"]["generation"]

    kubectl("label", "namespace", chart.NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
    changes = "--set=operator.podAnnotations.new=release,operator.replicas=1"
    run(*chart.install_command("--reuse-values", changes))
    selector = "app.kubernetes.io/name=durable-operator"
    until(lambda: len(kube.items("pods", chart.NAMESPACE, selector)) == 1, 60, every=0.2)
    team.edit_pool(scaling={"targetWait": "3s"})
    team.says("Serving")
    assert (team.pods().keys(), team.deployment()["metadata"]["generation"]) == (pods, generation)

    run("helm", "uninstall", "durable-pools", "--wait", f"--namespace={chart.NAMESPACE}")
    assert kube.get("deployments", chart.NAMESPACE, "durable-operator") is None
    assert kube.get("durablebrokers", None, "default")
    assert {output["pod"] for output in team.engine(3).outputs()} == pods
