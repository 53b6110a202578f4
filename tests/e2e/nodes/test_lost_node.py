"""On three nodes: a control plane, which has Redis, and two workers, each with an operator."""

import time
from collections import Counter

import pytest

from tests.e2e.nodes import faults
from tests.e2e.nodes.placement import node_of, operators_nodes, restart_the_operators
from tests.support import chart
from tests.support.kube import condition
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(500)

FULL_STRENGTH_SECONDS = 90


def test_the_two_operators_are_on_different_nodes_after_an_install_and_after_a_rollout(kube):
    assert len(set(operators_nodes(kube).values())) == 2
    restart_the_operators()
    assert len(set(operators_nodes(kube).values())) == 2


@pytest.mark.parametrize(
    ("fault", "has_leader"),
    [
        (faults.cut_off, False),
        (faults.cut_off, True),
        (faults.frozen, False),
        (faults.frozen, True),
        (faults.drained, False),
        (faults.drained, True),
        (faults.killed, False),
        (faults.killed, True),
    ],
    ids=lambda each: getattr(each, "__name__", "leader" if each else "standby"),
)
def test_a_pool_is_soon_at_full_strength_and_no_run_fails(team, kube, fault, has_leader):
    leader = until(lambda: chart.leader(kube))
    (node,) = (at for pod, at in operators_nodes(kube).items() if (pod == leader) == has_leader)
    # The worst case: the pool's only pod is there, and so is its replacement while that may be.
    there = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    preferred = [{"weight": 100, "preference": {"matchExpressions": [there]}}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    scaling = {"minReplicas": 1, "maxReplicas": 1}
    team.add_pool(concurrency=32, scaling=scaling, podTemplate={"spec": {"affinity": affinity}})
    team.says("Serving")
    assert [node_of(pod) for pod in team.pods().values()] == [node]
    engine = team.engine(1000, options={"pace_ms": 500, "wait": 400}, seconds=3)
    until(lambda: len(team.starts()) > 4)

    def is_at_full_strength():
        pods = team.status().get("pods", ())
        return any(pod["state"] == "working" and pod["node"] != node for pod in pods)

    began = time.monotonic()
    with fault(node):
        until(is_at_full_strength, FULL_STRENGTH_SECONDS - (time.monotonic() - began), every=0.5)
        print(f"At full strength after {time.monotonic() - began:.0f} s")
        if fault is not faults.drained:
            assert node in team.says("NodeLost", kind="PodsLost", timeout=30)
            assert team.status()["reason"] == "NodeLost"
            advice = team.plugin("doctor", "pool").stdout
            assert (node in advice, "minReplicas" in advice) == (True, False), advice
        engine.start_no_more()
        outputs = engine.outputs()

    assert [output["n"] for output in outputs] == list(range(len(outputs)))
    starts = Counter(step for step, _ in team.starts())
    assert max(starts.values()) == (1 if fault is faults.drained else 2)
    until(lambda: team.replicas() == 1 and not condition(team.pool(), "PodsLost"), 120, every=0.5)
