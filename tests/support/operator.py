"""The operator as a process outside the cluster, and the CRDs that it needs."""

import os
import signal
import subprocess
from contextlib import contextmanager

import requests

from tests.cluster.tools import ROOT
from tests.support.kube import apply, kubectl, manifest
from tests.support.redis_server import PASSWORD
from tests.support.waiting import free_port, until

HOME = "operator-home"
_REDIS_LOGIN = "redis-login"


def install_crds():
    apply(manifest("Namespace", HOME))
    apply(manifest("Secret", _REDIS_LOGIN, HOME, stringData={"password": PASSWORD}))
    kubectl("create", "-f", ROOT / "crds")
    kubectl("wait", "--for=condition=Established", "-f", ROOT / "crds")


def redis_of(server, **more):
    """A broker's spec.redis for a local server, whose default user this gives a password."""
    server.require_password()
    return {"url": server.url, "credentialsSecretRef": {"name": _REDIS_LOGIN}} | more


def remove_crds():
    kubectl("delete", "--ignore-not-found", "-f", ROOT / "crds")


class OperatorProcess:
    def __init__(self, folder, kubeconfig=None):
        self.port = free_port()
        self._log = folder / f"operator-{self.port}.log"
        self._env = os.environ | ({"KUBECONFIG": str(kubeconfig)} if kubeconfig else {})
        self.process = None

    def start(self):
        with self._log.open("a") as log:
            command = ["durable-operator", "--namespace", HOME, "--http-port", str(self.port)]
            self.process = subprocess.Popen(command, env=self._env, stderr=log)
        until(lambda: self.get("/readyz") == "ok\n" or self.process.poll() is not None, 90)
        assert self.process.poll() is None, self.log
        return self

    def stop(self):
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()  # one that hangs must not outlive the tests

    @contextmanager
    def stopped(self):
        assert self.stop() == 0
        try:
            yield
        finally:
            self.start()

    @property
    def log(self):
        return self._log.read_text()

    def get(self, path):
        try:
            return requests.get(f"http://127.0.0.1:{self.port}{path}", timeout=10).text
        except requests.ConnectionError:
            return ""

    @property
    def is_leader(self):
        return "durable_operator_leader 1.0" in self.get("/metrics")

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        ended_early = self.process.poll()
        self.stop()
        print(f"Operator {self.port}, exit code before its stop: {ended_early}\n{self.log[-6000:]}")
