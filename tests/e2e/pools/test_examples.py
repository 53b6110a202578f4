import fcntl
import re

import pytest
import redis

from tests.cluster import tools
from tests.cluster.tools import ROOT
from tests.support import chart, tutorial
from tests.support.kube import kubectl, run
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


@pytest.fixture
def greeter(installed):
    """The tutorial's pool has one name and one queue, so its tests take turns."""
    with (tools.CACHE / "greeter.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        kubectl("delete", "dwp/greeter", "--ignore-not-found", "--cascade=foreground")


@pytest.mark.timeout(600)
def test_the_tutorials_step_is_served_by_a_pool(greeter, tmp_path):
    (shown,) = tutorial.blocks("json")
    assert tutorial.run([tutorial.commands().first_result], tmp_path).endswith(shown)
    listing = "run", "--rm", "--network=none", "localhost/greeter:1", "find", "-type", "f"
    files = ["./__pycache__/steps.cpython-313.pyc", "./requirements.txt", "./steps.py"]
    assert sorted(run("docker", *listing).stdout.split()) == files


@pytest.mark.long
@pytest.mark.timeout(600)
def test_the_tutorials_second_release_is_called_from_a_workflow(greeter, tmp_path):
    commands, path = tutorial.commands(), tutorial.with_the_engine(tmp_path)
    blocks = commands.first_result, commands.release, commands.workflow, commands.run_workflow
    printed = tutorial.run(blocks, tmp_path, PATH=path)
    print(printed)
    assert '"output": 8' in printed
    assert tutorial.blocks("text")[0] in printed


def test_the_gpu_pools_pod_is_accepted_and_waits_for_its_node(team):
    text = (ROOT / "examples/gpu-model/pool.yaml").read_text()
    kubectl("apply", "-n", team.name, "-f", "-", stdin=text)
    team.edit_pool("embeddings", broker=team.name, namespace=team.name, scaling={"minReplicas": 1})
    team.says("Unschedulable", "embeddings")


def contents(kube, database):
    """The keys of one database of the chart's Redis, and the namespaces that it is kept for."""
    login = kube.secret(chart.NAMESPACE, "durable-redis-admin")
    register = b"durable-pools:namespaces"
    with redis.Redis(port=chart.REDIS_PORT, db=int(database), **login) as client:
        return {*client.keys(), *client.hkeys(register)} - {register}


def test_a_preview_environment_serves_itself_and_is_purged(installed, kube):
    folder = ROOT / "examples" / "previews"
    kubectl("apply", "-f", folder)
    kubectl("wait", "--for=condition=Ready", "--timeout=60s", "-n", "pr-123", "dwp/documents")
    secret = until(lambda: kube.secret("pr-123", "durable-engine"))
    url = chart.outside_url(secret)
    options = {"namespace": "pr-123", "prefix": "preview", "input": {"text": "a cat"}}

    with Engine(url, "documents.keywords", **options) as engine:
        assert engine.outputs() == [{"words": 2, "top": ["cat"]}]

    kubectl("delete", "namespace", "pr-123")
    assert (left := contents(kube, secret["db"]))
    assert "Removed" in kubectl("durable", "purge", "pr-123", "--broker=previews", "--yes").stdout
    # The database need not be empty, since another test's namespace may be given it at once.
    assert not contents(kube, secret["db"]) & left
    kubectl("delete", "-f", folder / "broker.yaml")
