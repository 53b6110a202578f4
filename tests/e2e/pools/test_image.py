"""The worker as a container's first process, which has no default action for any signal."""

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
