import re

import pytest

from tests.cluster.tools import ROOT
from tests.support import chart, tutorial
from tests.support.kube import kubectl
from tests.support.node import Engine
from tests.support.waiting import until


def manifests():
    for file in sorted(ROOT.glob("examples/*/pool.yaml")):
        yield pytest.param(file.read_text(), id=file.parent.name)
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))):
        for block in re.findall(r"```yaml\n(apiVersion:.*?)```", page.read_text(), re.DOTALL):
            yield pytest.param(block, id=page.name)


@pytest.mark.parametrize("text", list(manifests()))
def test_every_manifest_is_accepted(installed, text):
    kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "-", stdin=text)


@pytest.mark.timeout(300)
def test_the_tutorials_step_is_served_by_a_pool(installed, tmp_path):
    _, write, _, serve = tutorial.commands()
    assert "Hello, Grace" in tutorial.run([write, serve], tmp_path)
    kubectl("delete", "dwp/greeter")


def test_the_gpu_pools_pod_is_accepted_and_waits_for_its_node(team):
    text = (ROOT / "examples/gpu-model/pool.yaml").read_text()
    kubectl("apply", "-n", team.name, "-f", "-", stdin=text)
    team.edit_pool("embeddings", broker=team.name, namespace=team.name, scaling={"minReplicas": 1})
    team.says("Unschedulable", "embeddings")


def test_a_preview_environment_serves_itself_and_is_purged(installed, kube, admin):
    folder = ROOT / "examples" / "previews"
    kubectl("apply", "-f", folder)
    kubectl("wait", "--for=condition=Ready", "--timeout=60s", "-n", "pr-123", "dwp/documents")
    secret = until(lambda: kube.secret("pr-123", "durable-engine"))
    url = chart.outside_url(secret)
    options = {"namespace": "pr-123", "prefix": "preview", "input": {"text": "a cat"}}

    with Engine(url, "documents.keywords", **options) as engine:
        assert engine.outputs() == [{"words": 2, "top": ["cat"]}]

    assert f"db{secret['db']}" in admin.info("keyspace")
    kubectl("delete", "namespace", "pr-123")
    assert "Removed" in kubectl("durable", "purge", "pr-123", "--broker=previews", "--yes").stdout
    assert f"db{secret['db']}" not in admin.info("keyspace")
    kubectl("delete", "-f", folder / "broker.yaml")
