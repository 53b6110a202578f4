"""A stand-in for kubectl, whose pods are worker processes and whose exec runs its command here."""

import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path

from typer.testing import CliRunner

from durable_operator.api.base import POOL_LABEL
from durable_operator.plugin import cli, kubectl, pool_client
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import POOLS

# Each pod has a folder, which is its temporary one and has the variables of its container.
KUBECTL = """#!/bin/sh
while [ "$1" != --stdin ]; do shift; done
export TMPDIR="$(dirname "$0")/$2"
[ -f "$TMPDIR/env" ] && . "$TMPDIR/env"
while [ "$1" != -- ]; do shift; done
shift
exec "$@"
"""
READY = {"type": "Ready", "status": "True", "reason": "Serving", "message": ""}


class LocalCluster:
    """It has one pool, and its user has rights only in that pool's namespace."""

    def __init__(self, folder, site, launch, monkeypatch):
        self._folder, self._site, self._launch = folder, site, launch
        self.pods = []
        self.pool = {
            "metadata": {"namespace": "shop", "name": "pool", "uid": "uid"},
            "spec": {"broker": "default", "namespace": "default"},
            "status": {"conditions": [READY]},
        }
        (folder / "kubectl").write_text(KUBECTL)
        (folder / "kubectl").chmod(0o755)
        path = [str(folder), str(Path(sys.executable).parent), os.environ["PATH"]]
        monkeypatch.setenv("PATH", os.pathsep.join(path))
        monkeypatch.setattr(kubectl, "_run", self._get)
        monkeypatch.setattr(pool_client, "_pod", self._client_pod)

    def start(self, name, steps, **options):
        (home := self._folder / name).mkdir()
        self.pool["spec"]["steps"] = steps.split(",")
        options = {"app": "tests.apps.failing:worker", "instance_id": f"py-{name}"} | options
        worker = self._launch(steps, pod_name=name, env={"TMPDIR": str(home)}, **options)
        container = {"name": "worker", "image": "shop:1", "state": {"running": {}}}
        pod = {
            "metadata": {"namespace": "shop", "name": name, "labels": {POOL_LABEL: "pool"}},
            "spec": {"containers": [container]},
            "status": {"containerStatuses": [container], "conditions": [READY]},
        }
        self.pods.append(pod)
        return worker

    def plugin(self, *arguments):
        return CliRunner().invoke(cli.app, arguments, catch_exceptions=False)

    def json(self, *arguments):
        return json.loads(self.plugin(*arguments, "--json").stdout)

    def _get(self, *words, stdin=""):
        if POOLS in words or "pods" in words:
            return json.dumps({"items": [self.pool] if POOLS in words else self.pods})
        raise Refusal("forbidden")

    def _client_pod(self, *_):
        steps = self.pool["spec"]["steps"]
        rights = self._site.layout.worker_rights(steps, [])
        settings = self._site.settings(rights) | {"steps": ",".join(steps)}
        (home := self._folder / "client").mkdir(exist_ok=True)
        exports = (f"export DURABLE_{name.upper()}='{text}'\n" for name, text in settings.items())
        (home / "env").write_text("".join(exports))
        return nullcontext("client")
