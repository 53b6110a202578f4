"""The Docker engine on which kind runs: the machine's own, or a private one where it has none."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.cluster import tools
from tests.cluster.progress import stage


class NoCluster(Exception):
    pass


def succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


class Docker:
    # Built for the version of kind in tools.py. Raise the two together.
    node_image = (
        "kindest/node:v1.34.3"
        "@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48"
    )

    @staticmethod
    def missing():
        if not shutil.which("docker"):
            return ["Docker"]
        return [] if succeeds("docker", "info") else ["a running engine (`docker info` fails)"]

    def is_up(self):
        return True

    def start(self):
        pass

    def stop(self):
        pass

    def inside(self, *command):
        return list(command)


class LocalKind:
    node_image = f"localhost/kind-node:v{tools.KUBERNETES}"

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
        variables = {
            "DIR": tools.CACHE / "local-kind",
            "CONDA": tools.install("local-kind"),
            "DEBS": tools.install("docker"),
            "KUBERNETES": tools.KUBERNETES,
        }
        script = Path(__file__).with_name("local-kind") / "local-kind"
        return ["env", *(f"LOCAL_KIND_{k}={v}" for k, v in variables.items()), script, *arguments]

    def is_up(self):
        return succeeds(*self._script("running"))

    def start(self):
        if not self.is_up():
            stage("Starting a private Docker engine", self._script("up"))
        stage("Assembling kind's images from packages", self._script("images"))

    def stop(self):
        stage("Stopping the private Docker engine", self._script("down"))

    def inside(self, *command):
        """The command, on the engine's network, which has no way out."""
        return self._script("exec", *command)


def choose():
    for engine in (Docker, LocalKind):
        if not engine.missing():
            return engine()
    raise NoCluster(
        f"No cluster can be started here. This machine lacks {' and '.join(Docker.missing())}, "
        f"and for a private engine it lacks {' and '.join(LocalKind.missing())}."
    )
