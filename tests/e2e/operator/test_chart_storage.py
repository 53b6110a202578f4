"""The chart's Redis on a cluster that may have no default StorageClass. Nothing is installed."""

import json
import subprocess

import pytest

from tests.support import chart
from tests.support.kube import apply, kubectl, manifest
from tests.support.waiting import until

DEFAULT = "storageclass.kubernetes.io/is-default-class"


def storage_class(name, is_default):
    metadata = {"name": name, "annotations": {DEFAULT: str(is_default).lower()}}
    return {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata} | {
        "provisioner": "example.com/none"
    }


@pytest.fixture
def no_default_class(kube):
    """As on EKS, there is a class, which is not the default."""
    found = json.loads(kubectl("get", "storageclasses", "-o", "json").stdout)["items"]
    defaults = [
        each["metadata"]["name"]
        for each in found
        if each["metadata"].get("annotations", {}).get(DEFAULT) == "true"
    ]
    for name in defaults:
        kubectl("annotate", "--overwrite", "storageclass", name, f"{DEFAULT}=false")
    apply(storage_class("gp2", is_default=False))
    yield
    kubectl("delete", "storageclass", "gp2")
    for name in defaults:
        kubectl("annotate", "--overwrite", "storageclass", name, f"{DEFAULT}=true")


def refusal(*values):
    command = ["helm", "template", chart.CHART, "--dry-run=server", "--namespace=storage-check"]
    # The CRDs that these tests share were made by kubectl, and Helm would object to them too.
    flags = ["--take-ownership", *(f"--set={value}" for value in values)]
    return subprocess.run([*command, *flags], capture_output=True, text=True).stderr


def test_an_install_whose_redis_would_stay_pending_is_refused(no_default_class):
    assert "no default StorageClass" in refusal()
    assert "gp2" in refusal()
    assert refusal("redis.persistence.storageClass=gp2") == ""
    assert refusal("redis.persistence.enabled=false") == ""
    apply(storage_class("gp2", is_default=True))
    assert refusal() == ""


def test_doctor_says_why_the_charts_redis_is_pending(no_default_class, tenant, operator):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    apply(manifest("PersistentVolumeClaim", "data-durable-redis-0", tenant.name, spec=spec))
    tenant.edit_broker(redis={"url": f"redis://durable-redis.{tenant.name}.svc:6379"})
    tenant.add_pool()
    tenant.says("BrokerUnreachable")
    until(lambda: "no default StorageClass" in tenant.plugin("doctor", "pool").stdout)
