"""The two ways to get a cluster. Each has its own kubeconfig, and never reads the user's."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.cluster import tools


class NoCluster(Exception):
    pass


def _succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


class Kind:
    name = "kind"
    base_image = "docker.io/library/python:3.13-slim"
    has_storage = True
    _kubeconfig = tools.CACHE / "kind.kubeconfig"

    @staticmethod
    def missing():
        if not shutil.which("docker"):
            return ["Docker"]
        return (
            [] if _succeeds("docker", "info") else ["a running Docker engine (`docker info` fails)"]
        )

    def _kind(self, *arguments):
        return [tools.program("kind", "kind"), *arguments, "--name", "durable-pools"]

    def is_up(self):
        return _succeeds(*self._kind("get", "kubeconfig"))

    def may_exist(self):
        """A cluster whose creation was cut short has no kubeconfig, and yet blocks the next.

        Deleting one that does not exist is no error to kind.
        """
        return True

    def up(self, nodes=True):
        options = ["--config", tools.ROOT / "kind-config.yaml", "--wait", "3m"]
        return self._kind("create", "cluster", "--kubeconfig", self._kubeconfig, *options)

    def down(self):
        return self._kind("delete", "cluster", "--kubeconfig", self._kubeconfig)

    def make_base_image(self):
        return ["docker", "pull", self.base_image]

    def build(self, tag, *arguments):
        return ["docker", "build", "--tag", tag, *arguments]

    def load(self, tag):
        return self._kind("load", "docker-image", tag)

    def inside(self, *command):
        return ["env", f"KUBECONFIG={self._kubeconfig}", *command]


class Local:
    name = "local"
    base_image = "localhost/python-base"
    has_storage = False

    @staticmethod
    def missing():
        release = Path("/etc/debian_version")
        needs = {
            "root": os.geteuid() == 0,
            "Debian 12": release.exists() and release.read_text().startswith("12"),
            "cgroup v1": Path("/sys/fs/cgroup/memory").is_dir(),
        }
        return [need for need, met in needs.items() if not met]

    def _script(self, *arguments):
        variables = f"PYTHON={sys.executable}", f"LOCAL_CLUSTER_DIR={tools.CACHE / 'local-cluster'}"
        return ["env", *variables, Path(__file__).with_name("local-cluster"), *arguments]

    def is_up(self):
        return _succeeds(*self._script("running"))

    may_exist = is_up

    def up(self, nodes=True):
        return self._script("up", *([] if nodes else ["--control-plane-only"]))

    def down(self):
        return self._script("down")

    def make_base_image(self):
        return self._script("base-image")

    def build(self, tag, *arguments):
        return self._script("build", tag, *arguments)

    def load(self, tag):
        return self._script("load-image", tag)

    def inside(self, *command):
        return self._script("exec", *command)


def choose():
    for backend in (Kind, Local):
        if not backend.missing():
            return backend()
    raise NoCluster(
        f"No cluster can be started here. kind lacks {' and '.join(Kind.missing())}. "
        f"The local cluster lacks {' and '.join(Local.missing())}."
    )
