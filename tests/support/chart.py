"""Installs the chart on the test cluster, and opens its Redis to the engine outside."""

import subprocess

from tests.cluster import stages, tools
from tests.cluster.tools import ROOT
from tests.support.kube import apply, kubectl, manifest, run
from tests.support.operator import remove_crds

CHART = ROOT / "charts" / "durable-pools"
NAMESPACE = "durable-system"
REDIS_PORT, WITNESS_PORT, TLS_PORT = 30379, 30380, 30381  # as in kind-config.yaml


def render(*values, check=True, folder=CHART):
    helm = [tools.program("clients", "helm"), "template", "durable-pools", folder]
    flags = [f"--namespace={NAMESPACE}", *(f"--set={value}" for value in values)]
    return subprocess.run([*helm, *flags], capture_output=True, text=True, check=check)


def install_command(*more, folder=CHART):
    repository, tag = stages.REDIS.split(":")
    return [
        *("helm", "upgrade", "--install", "durable-pools", folder, "--wait", "--timeout=3m"),
        *(f"--namespace={NAMESPACE}", "--create-namespace"),
        f"--set=redis.image.repository={repository},redis.image.tag={tag}",
        *more,
    ]


def remove():
    """With all that an uninstall keeps."""
    run("helm", "uninstall", "durable-pools", "--wait", "--ignore-not-found", "-n", NAMESPACE)
    remove_crds()
    kubectl("delete", "namespace", NAMESPACE, "--ignore-not-found")


def leader(kube):
    """The name of the pod that holds the operator's Lease, if one does."""
    lease = kube.get("leases", NAMESPACE, "durable-operator")
    return lease["spec"].get("holderIdentity", "").partition("_")[0]


def operators(kube):
    """The operator's pods, by name, without those that are being deleted."""
    pods = kube.items("pods", NAMESPACE, "app.kubernetes.io/name=durable-operator")
    return {p["metadata"]["name"]: p for p in pods if "deletionTimestamp" not in p["metadata"]}


def node_port(name, namespace, selector, port):
    spec = {"type": "NodePort", "selector": selector, "ports": [{"port": 6379, "nodePort": port}]}
    return manifest("Service", name, namespace, spec=spec)


def expose_redis():
    apply(
        node_port(
            "redis-outside", NAMESPACE, {"app.kubernetes.io/name": "durable-redis"}, REDIS_PORT
        )
    )


def outside_url(secret):
    """The URL in one of the operator's Secrets, as it is reached from outside the cluster."""
    return secret["url"].replace(f"{secret['host']}:{secret['port']}", f"127.0.0.1:{REDIS_PORT}")
