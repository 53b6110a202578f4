"""These disturb the chart's own operator and Redis, so they run last, and in this order."""

import pytest

from tests import chaos
from tests.support import chart
from tests.support.kube import kubectl, run
from tests.support.waiting import until


@pytest.mark.timeout(400)
def test_a_short_chaos_run_loses_nothing_and_repeats_only_what_was_killed(new_team, kube, admin):
    counts = chaos.run(kube, admin, [new_team(), new_team()], seed=1, rounds=1, pause=2)
    assert [counts[each] for each in chaos.HARM] == [0, 0, 0]


@pytest.mark.timeout(300)
def test_an_upgrade_rolls_no_worker_and_an_uninstall_leaves_pools_working(team, kube):
    team.add_pool(scaling={"minReplicas": 1, "maxReplicas": 1})
    team.says("Serving")
    pods, generation = team.pods().keys(), team.deployment()["metadata"]["generation"]

    kubectl("label", "namespace", chart.NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
    run(*chart.install_command("--set=operator.podAnnotations.new=release,operator.replicas=1"))
    selector = "app.kubernetes.io/name=durable-operator"
    until(lambda: len(kube.items("pods", chart.NAMESPACE, selector)) == 1, 60, every=0.2)
    team.edit_pool(scaling={"targetWait": "3s"})
    team.says("Serving")
    assert (team.pods().keys(), team.deployment()["metadata"]["generation"]) == (pods, generation)

    run("helm", "uninstall", "durable-pools", "--wait", f"--namespace={chart.NAMESPACE}")
    assert kube.get("deployments", chart.NAMESPACE, "durable-operator") is None
    assert kube.get("durablebrokers", None, "default")
    assert {output["pod"] for output in team.engine(3).outputs()} == pods
