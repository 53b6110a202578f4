"""Installs the chart on the test cluster, and opens its Redis to the engine outside."""

import os
import subprocess

from tests.cluster import stages, tools
from tests.cluster.tools import ROOT
from tests.support.kube import apply, manifest

CHART = ROOT / "charts" / "durable-pools"
NAMESPACE = "durable-system"
REDIS_PORT, WITNESS_PORT, TLS_PORT = 30379, 30380, 30381  # as in kind-config.yaml


def render(*values, check=True, folder=CHART):
    helm = [tools.program("clients", "helm"), "template", "durable-pools", folder]
    flags = [f"--namespace={NAMESPACE}", *(f"--set={value}" for value in values)]
    return subprocess.run([*helm, *flags], capture_output=True, text=True, check=check)


def install_command(*more, folder=CHART):
    repository, tag = stages.REDIS.split(":")
    has_storage = os.environ["DURABLE_POOLS_CLUSTER"] == "kind"
    return [
        *("helm", "upgrade", "--install", "durable-pools", folder, "--wait", "--timeout=3m"),
        *(f"--namespace={NAMESPACE}", "--create-namespace"),
        f"--set=redis.image.repository={repository},redis.image.tag={tag}",
        f"--set=redis.persistence.enabled={str(has_storage).lower()}",
        *more,
    ]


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
