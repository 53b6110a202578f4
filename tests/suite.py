"""Runs `make test`, `make test-all`, `make e2e` or `make chaos`, and prints where the time went."""

import argparse
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from rich.table import Table

from tests.cluster import engines, stages
from tests.cluster.kind import THREE_NODES, Cluster
from tests.cluster.progress import console, seconds, stage, timed

MAKE = "make", "--no-print-directory"
# Only one operator can serve a cluster. So after the tests that run their own come those that
# install and remove their own chart, then those that share one installation, and last those that
# disturb it. Tests that measure waits or throughput are kept apart from those that build images
# and start many pods, which would take the CPU from them.
WITH_PODS = (
    ("upgrade", 0, ""),
    ("pools", 3, "not waits and not throughput"),
    ("pools", 2, "waits"),
    ("pools", 0, "throughput"),
    ("chart", 0, ""),
)

failed = []  # the titles of the stages that have failed


def run(title, call, *command):
    """The later stages still run after a failure, so that one long run shows them all."""
    try:
        with timed(title):
            if call(*command):
                raise ChildProcessError
    except ChildProcessError:
        failed.append(title)


def pytest(cluster, folder, processes=0, marks="", is_long=True):
    title = f"tests/e2e/{folder}" + (f" ({marks})" if marks else "")
    chosen = " and ".join(filter(None, (marks, "" if is_long else "not long")))
    options = f"--numprocesses={processes}", "--dist=worksteal", "--durations=5", "-m", chosen
    run(title, cluster.run, "pytest", "-q", f"tests/e2e/{folder}", *options)


def call_then_print(*command):
    """For a command that runs beside another, so that their lines are not mixed."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(f"\n{done.stdout}", end="", flush=True)
    return done.returncode


def check_and_build(engine, has_engine, images, with_checks):
    if with_checks:
        run("The unit tests", call_then_print, sys.executable, "-m", "pytest", "-q", "tests/unit")
    has_engine.result()
    with timed("Building the images"):
        stages.build_images(engine, images)


def suite(engine, target):
    is_long, with_checks = target == "test-all", target.startswith("test")
    images = stages.EVERYTHING if is_long else stages.FOR_SHORT_TESTS
    if with_checks:
        stage("make lint", [*MAKE, "lint"])
        run("make integration", subprocess.call, [*MAKE, "integration"])
    cluster = Cluster(engine)
    try:
        # The operator's tests mostly wait, and need no image, so other work uses the second core.
        with ThreadPoolExecutor() as threads:
            has_engine = threads.submit(engine.start)
            has_images = threads.submit(check_and_build, engine, has_engine, images, with_checks)
            has_engine.result()
            cluster.start(())
            is_loaded = threads.submit(lambda: has_images.result() or cluster.load(*images))
            if target != "chaos":
                pytest(cluster, "operator")
            is_loaded.result()
        if is_long:
            pytest(cluster, "install")
        for group in () if target == "chaos" else WITH_PODS:
            pytest(cluster, *group, is_long=is_long)
        if is_long or target == "chaos":
            run("Chaos", cluster.run, "pytest", "-qs", "tests/e2e/chart/long_chaos.py")
    finally:
        cluster.stop()
    if is_long:
        with Cluster(engine, THREE_NODES).running(stages.FOR_THREE_NODES) as cluster:
            pytest(cluster, "nodes")


def report(began, suite_began):
    overlap = "The unit tests and the images overlap with starting kind and the operator's tests."
    table = Table("Stage", "Minutes", box=None, caption=overlap)
    table.columns[1].justify = "right"
    rows = {"Installing Python packages": suite_began - began, **seconds}
    for title, spent in (rows | {"All": time.time() - began}).items():
        if spent >= 3 and not title.startswith("Building localhost"):
            table.add_row(title, f"{spent / 60:.1f}")
    console.print(table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=["test", "test-all", "e2e", "chaos"])
    parser.add_argument("--began", type=int, default=time.time(), help="when make was started")
    arguments, now = parser.parse_args(), time.time()
    try:
        engine = engines.choose()
    except engines.NoCluster as error:
        sys.exit(str(error))
    try:
        suite(engine, arguments.target)
    finally:
        report(arguments.began, now)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
