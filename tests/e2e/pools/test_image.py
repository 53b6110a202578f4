"""The worker in a container: as its first process, with a read-only root and a CPU limit."""

import pytest

from tests.cluster import stages
from tests.support.kube import apply, manifest
from tests.support.waiting import until

# Python imports sitecustomize before any of the worker's code.
SITECUSTOMIZE = "import os, signal; os.getpid() == 1 and os.kill(1, signal.SIGTERM)"


def test_a_sigterm_that_comes_while_python_starts_ends_the_worker(team, kube):
    container = {
        "name": "worker",
        "image": stages.TESTS,
        "command": ["durable-pools", "run"],
        "env": [{"name": "PYTHONPATH", "value": "/early"}, {"name": "BOOK", "value": team.name}],
        "volumeMounts": [{"name": "early", "mountPath": "/early"}],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    volume = {"name": "early", "configMap": {"name": "early"}}
    pod = {"restartPolicy": "Never", "containers": [container], "volumes": [volume]}
    until(lambda: kube.get("serviceaccounts", team.name, "default"))

    apply(
        manifest("ConfigMap", "early", team.name, data={"sitecustomize.py": SITECUSTOMIZE}),
        manifest("Pod", "early", team.name, spec=pod),
    )

    until(lambda: kube.get("pods", team.name, "early")["status"]["phase"] == "Succeeded", 60)


@pytest.mark.parametrize("home", [None, "/home/other", "/"])
def test_a_model_in_the_images_home_is_there_and_its_cache_can_be_written(team, home):
    """An image that is not built on ours has another home, or "/" if its user has none."""
    env = [{"name": "HOME", "value": home}] if home else []
    team.add_pool(
        steps=["use-home"], worker={"env": env, "resources": {"limits": {"cpu": "1500m"}}}
    )
    assert team.engine(step="use-home").outputs() == [{"bytes": 2_000_000, "threads": "1"}]


def test_what_a_killed_container_left_in_its_pod_is_removed(team):
    team.add_pool(steps=["leave-files"], scaling={"maxReplicas": 1})
    assert team.engine(step="leave-files").outputs() == [[False, False]]
