"""Builds the images and starts the cluster, showing progress."""

import os
import subprocess
import sys
import time
from collections import deque
from pathlib import Path

from rich.console import Console
from rich.text import Text

from durable_pools import __version__
from tests.cluster import tools
from tests.support import release

console = Console(stderr=True, highlight=False)

WORKER, OPERATOR, EXAMPLE, PROVIDER, TESTS, REDIS = (
    f"localhost/durable-pools-{name}:{__version__}"
    for name in ("worker", "operator", "example", "provider", "tests", "redis")
)
_RECIPES = {
    WORKER: ("worker/Dockerfile", "."),
    OPERATOR: ("operator/Dockerfile", "."),
    EXAMPLE: ("examples/documents/Dockerfile", "examples/documents"),
    PROVIDER: ("examples/model-provider/Dockerfile", "examples/model-provider"),
    TESTS: ("tests/cluster/images/tests.Dockerfile", "tests/cluster/images"),
    REDIS: ("tests/cluster/images/redis.Dockerfile", "tests/cluster/images"),
}
# The first release's images, built from its own tree, for the test of an upgrade.
_FIRST = {tag.replace(__version__, release.COMMIT): tag for tag in (WORKER, OPERATOR, TESTS)}
FIRST_WORKER, FIRST_OPERATOR, FIRST_TESTS = _FIRST
_BUILT_ON = {EXAMPLE: WORKER, PROVIDER: WORKER, TESTS: WORKER, FIRST_TESTS: FIRST_WORKER}
FOR_THE_DEMO = (OPERATOR, EXAMPLE, REDIS)


def stage(title, command):
    """Shows the command's latest line while it runs, and all of its last ones if it fails."""
    began, lines = time.monotonic(), deque(maxlen=60)
    if not console.is_terminal:
        console.print(f"{title} ...")
    with (
        console.status(title) as status,
        subprocess.Popen(
            command, cwd=tools.ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process,
    ):
        for line in process.stdout:
            lines.append(line)
            status.update(Text.assemble(title, "  ", (line.strip()[:60], "dim")))
    if process.returncode:
        sys.exit(f"{''.join(lines)}\n{title}: failed")
    console.print(f"[green]✓[/] {title} [dim]{time.monotonic() - began:.0f}s")


def build_images(backend, images):
    stage("Getting the base image", backend.make_base_image())
    for tag in dict.fromkeys((*(_BUILT_ON[tag] for tag in images if tag in _BUILT_ON), *images)):
        root = release.source() if tag in _FIRST else tools.ROOT
        dockerfile, context = (root / path for path in _RECIPES[_FIRST.get(tag, tag)])
        base = f"BASE_IMAGE={backend.base_image}"
        base = f"WORKER_IMAGE={_BUILT_ON[tag]}" if tag in _BUILT_ON else base
        stage(
            f"Building {tag}",
            backend.build(tag, "--build-arg", base, "--file", dockerfile, context),
        )


def load_folder(backend, folder, tag):
    """Builds a user's own Dockerfile, and gives the running cluster its image."""
    folder = Path(folder).resolve()
    stage(f"Building {tag}", backend.build(tag, "--file", folder / "Dockerfile", folder))
    stage(f"Loading {tag}", backend.load(tag))


def stop(backend):
    if backend.may_exist():
        stage(f"Stopping the {backend.name} cluster", backend.down())


def start(backend, images, nodes=True):
    """Always a new, empty cluster."""
    if images:
        build_images(backend, images)
    stop(backend)
    stage(f"Starting a {backend.name} cluster", backend.up(nodes))
    for tag in images:
        stage(f"Loading {tag}", backend.load(tag))


def run_inside(backend, command):
    """With the cluster's kubeconfig, and with kubectl, Helm and our own commands on the PATH."""
    path = os.pathsep.join([str(Path(sys.executable).parent), tools.path_with("clients")])
    variables = {"PATH": path, "DURABLE_POOLS_CLUSTER": backend.name}
    return subprocess.call(backend.inside(*command), env=os.environ | variables)
