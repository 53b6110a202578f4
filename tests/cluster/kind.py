"""The kind cluster. It has a kubeconfig of its own, and never reads the user's."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.cluster import tools
from tests.cluster.engines import NoCluster, succeeds
from tests.cluster.progress import stage
from tests.support.node import node

NAME = "durable-pools"
THREE_NODES = Path(__file__).with_name("three-nodes.yaml")
_FOR_THE_TESTS = ("redis", "redis-7", "valkey", "prometheus", "postgres")


class Cluster:
    def __init__(self, engine, config=None):
        self.engine = engine
        self.config = Path(config or os.environ.get("KIND_CONFIG") or "kind-config.yaml")
        self._kubeconfig = tools.CACHE / "kind.kubeconfig"

    def _kind(self, *arguments):
        return self.engine.inside(tools.program("kind", "kind"), *arguments, "--name", NAME)

    def is_up(self):
        return self.engine.is_up() and succeeds(*self._kind("get", "kubeconfig"))

    def node_image_options(self):
        """KIND_NODE_IMAGE comes first, then the config's own images, and then the engine's."""
        try:
            nodes = yaml.safe_load((tools.ROOT / self.config).read_bytes()).get("nodes", [{}])
        except (OSError, yaml.YAMLError, AttributeError) as error:
            raise NoCluster(f"{self.config} cannot be read as a kind config: {error}") from None
        default = None if all("image" in each for each in nodes) else self.engine.node_image
        image = os.environ.get("KIND_NODE_IMAGE") or default
        return ["--image", image] if image else []

    def start(self, images, for_tests=True):
        """Always a new, empty cluster, with these images, which have been built."""
        options = ["--config", self.config, *self.node_image_options(), "--wait", "3m"]
        # Nothing can be fetched from inside a private engine's network.
        for group in ("clients", *(_FOR_THE_TESTS if for_tests else ())):
            tools.install(group)
        node()
        self.engine.start()
        self._delete()
        create = self._kind("create", "cluster", "--kubeconfig", self._kubeconfig, *options)
        stage(f"Starting kind with {self.config.name}", create)
        if images:
            self.load(*images)

    def load(self, *images):
        """In one call, so that the layers that they share are copied once."""
        stage("Loading the images", self._kind("load", "docker-image", *images))

    def _delete(self):
        """A cluster whose creation was cut short has no kubeconfig, and yet blocks the next.

        So this does not ask whether there is one, and kind does not mind if there is none.
        """
        delete = self._kind("delete", "cluster", "--kubeconfig", self._kubeconfig)
        subprocess.run(delete, capture_output=True, check=True)

    def stop(self):
        if self.engine.is_up():
            self._delete()
            self.engine.stop()

    @contextmanager
    def running(self, images):
        try:
            self.start(images)
            yield self
        finally:
            self.stop()

    def run(self, *command):
        """With the cluster's kubeconfig, and with kubectl, Helm and our commands on the PATH."""
        variables = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), tools.path_with("clients")]),
            "KUBECONFIG": str(self._kubeconfig),
            "KUBECACHEDIR": str(tools.CACHE / "kubectl"),
            "DURABLE_POOLS_CLUSTER": NAME,
        }
        return subprocess.call(self.engine.inside(*command), env=os.environ | variables)
