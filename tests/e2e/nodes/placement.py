"""Which nodes the pods are on."""

from tests.support import chart
from tests.support.kube import kubectl


def node_of(pod):
    return pod["spec"].get("nodeName")


def operators_nodes(kube):
    return {name: node_of(pod) for name, pod in chart.operators(kube).items()}


def restart_the_operators():
    operators = "deployment/durable-operator", f"--namespace={chart.NAMESPACE}"
    kubectl("rollout", "restart", *operators)
    kubectl("rollout", "status", *operators, "--timeout=2m")
