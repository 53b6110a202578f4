import pytest

from tests.e2e.nodes.placement import operators_nodes, restart_the_operators
from tests.support import chart
from tests.support.kube import condition, kubectl
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def whole_cluster(kube, installed):
    yield
    kubectl("wait", "--for=condition=Ready", "nodes", "--all", "--timeout=2m")
    until(lambda: sum(bool(node["spec"].get("taints")) for node in kube.items("nodes")) == 1)
    if len(set(operators_nodes(kube).values())) == 1:  # a drain has moved one
        restart_the_operators()
    pods = "pods", "--selector=app.kubernetes.io/name=durable-operator", "-n", chart.NAMESPACE
    until(lambda: all(condition(p)["status"] == "True" for p in chart.operators(kube).values()), 90)
    print(kubectl("get", *pods, "-o", "wide").stdout)
