"""`kubectl durable status`, `send` and doctor's check of an image, on a kubectl that is made up."""

import json
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from durable_operator.api.base import MANAGED_LABEL, POOL_LABEL
from durable_operator.plugin import cli, kubectl
from durable_operator.plugin.client_pod import client_pod
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import BROKERS, POOLS, Kubectl
from durable_operator.plugin.unserved import unserved_steps
from tests.support.objects import admit
from tests.unit.test_stale_status import BROKER, LONG_AGO, READY, held

BROKEN = {"type": "Ready", "status": "False", "reason": "ImagePullFailed", "message": "No image."}
RUNNING = {"containerStatuses": [{"name": "worker", "ready": True, "state": {"running": {}}}]}
ANSWER = {"exit_code": 1, "stdout": "the result\n", "stderr": ""}


def pool(name="pool", status=(), home="shop", **spec):
    return {
        "metadata": {"namespace": home, "name": name, "uid": f"uid-{name}", "generation": 1},
        "spec": {
            "broker": "default",
            "namespace": "default",
            "steps": ["a"],
            "scaling": {"targetWait": "10s"},
        }
        | spec,
        "status": {
            "observedGeneration": 1,
            "reason": "Idle",
            "conditions": [READY],
            **dict(status),
        },
    }


class Cluster:
    def __init__(self):
        self.pools, self.workers, self.deleted, self.asked = [pool()], [], [], []
        self.deployment = admit({}).deployment
        self.client_status = RUNNING
        self.forbidden = set()
        self.renewed = datetime.now(UTC).isoformat()

    def run(self, *words, stdin=""):
        if self.forbidden.intersection(words):
            raise Refusal("forbidden")
        return json.dumps(found) if (found := self._answer(words)) else ""

    def _answer(self, words):
        if "delete" in words:
            self.deleted += [words[words.index("pod") + 1]] if "pod" in words else []
            return None
        if "create" in words:
            return {"metadata": {"name": "client"}}
        if POOLS in words and "--" in words:
            return next(each for each in self.pools if each["metadata"]["name"] == words[-1])
        if POOLS in words:
            is_all = any(word in ("--all-namespaces", "--all-namespaces=True") for word in words)
            return {
                "items": [x for x in self.pools if is_all or x["metadata"]["namespace"] == "shop"]
            }
        if "pods" in words:
            return {"status": self.client_status} if "--" in words else {"items": self.workers}
        if "leases" in words:
            return {"spec": held(self.renewed)}
        if BROKERS in words and "--" not in words:
            return {"items": [BROKER]}
        return self.deployment if "deployments" in words else BROKER

    def ask(self, *words, question, answer_starts):
        self.asked.append((words[2], json.loads(question)))
        return json.dumps(ANSWER)


@pytest.fixture
def cluster(monkeypatch):
    cluster = Cluster()
    monkeypatch.setattr(kubectl, "_run", cluster.run)
    monkeypatch.setattr(Kubectl, "ask", cluster.ask)
    return cluster


def plugin(*arguments):
    return CliRunner().invoke(cli.app, arguments, catch_exceptions=False)


def test_status_has_a_row_for_each_pool_and_the_cause_when_one_is_named(cluster):
    busy = {"reason": "Serving", "ready": "2/3", "waiting": 40, "active": 16, "observedWait": "4s"}
    cluster.pools = [
        pool("busy", busy | {"rollout": {"phase": "Judging"}}),
        pool("broken", {"reason": "ImagePullFailed", "conditions": [BROKEN]}),
        {part: value for part, value in pool("new").items() if part != "status"},
    ]
    _, *rows, _, hint = plugin("status").stdout.splitlines()
    assert [" ".join(row.split()) for row in rows] == [
        "busy Serving 2/3 40 16 4s/10s Judging",
        "broken ImagePullFailed - - - -/10s -",
        "new New - - - -/10s -",
    ]
    assert hint.endswith("kubectl durable status broken -n shop")
    assert "ImagePullFailed: No image." in plugin("status", "broken").stdout
    assert "shop/busy" in plugin("status", "-A").stdout


def test_send_runs_in_a_pod_that_it_then_deletes(cluster):
    cluster.pools = [pool(steps=["--a"])]
    done = plugin("send", "--input", "-1", "--", "pool", "--a")
    assert (done.exit_code, done.stdout, cluster.deleted) == (1, "the result\n", ["client"])
    assert cluster.asked == [
        ("client", ["send", "--input=-1", "--count=1", "--timeout=5m", "--", "--a"])
    ]


def test_where_no_pod_may_be_made_send_uses_a_worker_and_leaves_it_running(cluster):
    cluster.forbidden = {"create"}
    with pytest.raises(Refusal, match=r"a pod is needed .* forbidden"):
        plugin("send", "pool", "a")
    cluster.workers = [{"metadata": {"name": "worker"}, "status": {"conditions": [READY]}}]
    assert plugin("send", "pool", "a").stdout == "the result\n"
    assert (cluster.asked[0][0], cluster.deleted) == ("worker", [])


def test_an_image_that_cannot_be_pulled_is_named_and_nothing_is_queued(cluster):
    state = {"waiting": {"reason": "ErrImagePull"}}
    cluster.client_status = {
        "containerStatuses": [{"name": "worker", "image": "i", "state": state}]
    }
    with pytest.raises(Refusal, match="The image i cannot be pulled"):
        plugin("send", "pool", "a")
    assert (cluster.asked, cluster.deleted) == ([], ["client"])


def test_send_says_why_a_result_may_not_come(cluster):
    cluster.pools = [pool(status={"conditions": [BROKEN]})]
    assert "ImagePullFailed: No image." in plugin("send", "pool", "a").stderr
    cluster.deployment = None
    with pytest.raises(Refusal, match=r"cannot run yet\. ImagePullFailed"):
        plugin("send", "pool", "a")


def test_with_no_leader_send_warns_and_status_shows_no_old_figures(cluster, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    cluster.pools, cluster.renewed = [pool(status={"waiting": 7})], LONG_AGO
    assert "No operator is leading" in plugin("send", "pool", "a").stderr
    assert plugin("status").stdout.splitlines()[1].split() == ["pool", "Stale", *"-----"]


ROLLED_BACK = {"rollout": {"phase": "RolledBack"}, "queues": [{"name": "a"}]}


@pytest.mark.parametrize(
    ("body", "arguments", "message"),
    [
        (pool(steps=["a", "greet"]), ["gret"], "has no step gret. It has greet, a."),
        (pool(workflows=["w"]), ["w"], "w is a workflow"),
        (pool(suspend=True), ["a"], "spec.suspend"),
        (pool(status=ROLLED_BACK, steps=["a", "b"]), ["b"], "rolled back to has no step b"),
        (pool(), ["a", "--input={"], "--input is not JSON"),
        (pool(), ["a", "--timeout=5"], "--timeout: '5' is not a duration"),
    ],
)
def test_a_step_that_could_never_run_is_not_queued(cluster, body, arguments, message):
    cluster.pools = [body]
    with pytest.raises(Refusal, match=message):
        plugin("send", "pool", *arguments)
    assert cluster.asked == []


def test_a_client_pod_has_a_workers_way_to_the_store_and_none_of_its_hardware():
    own = {
        "serviceAccountName": "cloud-login",
        "initContainers": [{"name": "fetch-model"}, {"name": "proxy", "restartPolicy": "Always"}],
        "containers": [
            {"name": "worker", "volumeMounts": [{"name": "models", "mountPath": "/models"}]},
            {"name": "exporter"},
        ],
        "volumes": [{"name": "models", "persistentVolumeClaim": {"claimName": "models"}}],
        "affinity": {"podAntiAffinity": {}, "nodeAffinity": {}},
    }
    resources = {"limits": {"nvidia.com/gpu": 1, "memory": "32Gi"}, "requests": {"cpu": "10m"}}
    spec = {"worker": {"image": "i", "resources": resources}, "podTemplate": {"spec": own}}
    template = admit(spec).deployment["spec"]["template"]

    pod = client_pod(pool(), template, 60)

    (client,) = pod["spec"]["containers"]
    assert client["env"] == template["spec"]["containers"][0]["env"]
    assert client["resources"] == {
        "requests": {"cpu": "10m", "memory": "96Mi"},
        "limits": {"memory": "512Mi"},
    }
    assert not {"ports", "readinessProbe", "livenessProbe"} & client.keys()
    names = [pod["spec"]["initContainers"], pod["spec"]["volumes"], client["volumeMounts"]]
    assert [[each["name"] for each in part] for part in names] == [["proxy"], ["tmp"], ["tmp"]]
    assert pod["spec"]["serviceAccountName"] == "cloud-login"
    assert pod["spec"]["affinity"] == {"nodeAffinity": {}}
    labels = pod["metadata"]["labels"]
    assert (labels[POOL_LABEL], labels.keys() & MANAGED_LABEL.keys()) == ("pool", set())


def test_doctor_names_the_steps_that_no_pool_on_the_same_queues_serves(cluster):
    own = pool(status={"imageSteps": ["a", "b", "c", "d", "w"]})
    cluster.pools = [
        own,
        pool("sibling", steps=["b"], workflows=["w"]),
        pool("elsewhere", steps=["c"], home="other"),
        pool("staging", steps=["d"], namespace="staging"),
        pool("acme", steps=["d"], partition="acme"),
    ]
    ((verdict, message),) = unserved_steps(Kubectl(), own)
    assert (verdict, "had d, which no pool serves" in message) == ("warning", True)

    cluster.forbidden = {"--all-namespaces"}
    ((_, message),) = unserved_steps(Kubectl(), own)
    assert "had c, d, which no pool in the Kubernetes namespace shop serves" in message

    for status, expected in (({"imageSteps": ["a", "b"]}, "ok"), ({}, "unchecked")):
        assert next(unserved_steps(Kubectl(), pool(status=status)))[0] == expected
