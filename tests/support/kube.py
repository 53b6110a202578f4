"""The test cluster: kubectl and Helm as a user runs them, and quick reads through a proxy."""

import base64
import json
import os
import subprocess
from contextlib import contextmanager

import requests

from tests.support.waiting import free_port

_GROUPS = {
    "durableworkerpools": "apis/durablepools.dev/v1alpha1",
    "durablebrokers": "apis/durablepools.dev/v1alpha1",
    "deployments": "apis/apps/v1",
    "statefulsets": "apis/apps/v1",
    "leases": "apis/coordination.k8s.io/v1",
    "customresourcedefinitions": "apis/apiextensions.k8s.io/v1",
}


def run(*command, stdin=None, check=True):
    assert "DURABLE_POOLS_CLUSTER" in os.environ, "run this through `make e2e` or `make shell`"
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True)
    assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
    return done


def kubectl(*arguments, **options):
    return run("kubectl", *arguments, **options)


def apply(*manifests, options=(), check=True):
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
    return kubectl("apply", "-f", "-", *options, stdin=text, check=check)


def manifest(kind, name, namespace=None, labels=None, **parts):
    version = "durablepools.dev/v1alpha1" if kind.startswith("Durable") else "v1"
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    metadata = {key: value for key, value in metadata.items() if value}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **parts}


def condition(body, kind="Ready"):
    conditions = (body or {}).get("status", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] == kind), {})


class Kube:
    def __init__(self, port):
        self.root = f"http://127.0.0.1:{port}"
        self._session = requests.Session()
        self._session.trust_env = False

    def send(self, method, plural, namespace=None, name=None, **options):
        scope = f"namespaces/{namespace}" if namespace else None
        path = "/".join(filter(None, (_GROUPS.get(plural, "api/v1"), scope, plural, name)))
        options.setdefault("headers", {"Content-Type": "application/json"})
        return self._session.request(method, f"{self.root}/{path}", timeout=60, **options)

    def request(self, method, plural, namespace=None, name=None, **options):
        reply = self.send(method, plural, namespace, name, **options)
        if reply.status_code == 404 and method in ("GET", "DELETE"):
            return None
        assert reply.ok, reply.text
        return reply.json()

    def text(self, path):
        reply = self._session.get(self.root + path, timeout=30)
        assert reply.ok, reply.text
        return reply.text

    def get(self, plural, namespace, name):
        return self.request("GET", plural, namespace, name)

    def items(self, plural, namespace=None, selector=None):
        return self.request("GET", plural, namespace, params={"labelSelector": selector})["items"]

    def create(self, plural, body):
        return self.request("POST", plural, body["metadata"].get("namespace"), json=body)

    def patch(self, plural, namespace, name, patch):
        headers = {"Content-Type": "application/merge-patch+json"}
        return self.request("PATCH", plural, namespace, name, json=patch, headers=headers)

    def delete(self, plural, namespace, name, **options):
        return self.request("DELETE", plural, namespace, name, json=options)

    def secret(self, namespace, name):
        data = (self.get("secrets", namespace, name) or {}).get("data", {})
        return {key: base64.b64decode(value).decode() for key, value in data.items()}


@contextmanager
def connected():
    port = free_port()
    run("true")
    with subprocess.Popen(["kubectl", "proxy", f"--port={port}"], stdout=subprocess.PIPE) as proxy:
        try:
            proxy.stdout.readline()
            yield Kube(port)
        finally:
            proxy.kill()
