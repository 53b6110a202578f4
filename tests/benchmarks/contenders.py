"""The workers that are compared, each in an environment with only its own dependencies."""

import os
import re
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import psutil

from tests.cluster import tools
from tests.support import node, release
from tests.support.waiting import free_port


@cache
def environment(name, *requirements):
    folder = tools.CACHE / "benchmarks" / name
    uv = os.environ["UV"]
    subprocess.run([uv, "venv", "-q", "--clear", folder], check=True)
    install = [uv, "pip", "install", "-q", "--compile-bytecode", "--python", folder]
    subprocess.run([*install, "--refresh-package=durable-pools", *requirements], check=True)
    return folder / "bin"


def ours(port, prefix, concurrency, names, transport="bullmq", app="tests.benchmarks.ours:worker"):
    return [
        *(environment("ours", ".[tracing]") / "durable-pools", "run", app),
        *(
            f"--redis-url=redis://127.0.0.1:{port}",
            f"--prefix={prefix}",
            f"--transport={transport}",
        ),
        *(f"--concurrency={concurrency}", f"--steps={','.join(names)}"),
        *(f"--http-port={free_port()}", "--log-level=warning"),
    ]


def previous_release(*arguments):
    scripts = environment("previous", f"{release.source(release.PREVIOUS)}[tracing]")
    return [scripts / "durable-pools", *ours(*arguments)[1:]]


def sdk(port, prefix, concurrency, names):
    python = environment("sdk", "durable-worker[redis]==0.26.1") / "python"
    return [python, "-m", "tests.benchmarks.sdk_worker", port, prefix, concurrency, *names]


def node_worker(port, prefix, concurrency, names):
    return node.command("worker.mjs", port, prefix, concurrency, *names)


def adonis_worker(port, prefix, concurrency, names):
    return node.command("adonis-worker.mjs", port, prefix, concurrency, *names)


class Running:
    """A worker with all of its child processes."""

    def __init__(self, pid):
        self._root = psutil.Process(pid)

    def _all(self):
        return [self._root, *self._root.children(recursive=True)]

    def cpu_seconds(self):
        return sum(sum(process.cpu_times()[:2]) for process in self._all())

    def supervisors_peak_mib(self):
        """Only on Linux."""
        status = Path(f"/proc/{self._root.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024

    def pss_mib(self):
        return sum(process.memory_full_info().pss for process in self._all()) / 2**20


@contextmanager
def running(command):
    process = subprocess.Popen(list(map(str, command)), cwd=tools.ROOT)
    try:
        yield Running(process.pid)
    finally:
        process.kill()
        process.wait()
