"""The project on the oldest version of each dependency that it allows."""

import json
import subprocess

from tests.cluster.tools import ROOT
from tests.packaging.test_distribution import UV, run
from tests.support.bus import BullBus
from tests.support.waiting import until

# These need no fixture of conftest.py, which needs the development tools.
OF_VALUES = ("inputs", "outputs", "batch_members", "steps", "step_code", "harness")


def oldest(folder, extras):
    """The folder of its programs."""
    install = [UV, "pip", "install", "-q", "--no-compile-bytecode", "--python", folder]
    subprocess.run([UV, "venv", "-q", folder], check=True)
    subprocess.run([*install, "--resolution=lowest-direct", f"{ROOT}[{extras}]"], check=True)
    return folder / "bin", install


def test_the_worker(tmp_path, server):
    """Apart from the operator, whose own dependencies need a later pydantic."""
    programs, install = oldest(tmp_path / "venv", "postgres,sdk,tracing")
    tools = ["pytest", "pytest-asyncio", "pytest-timeout", "numpy", "pandas", "polars"]
    subprocess.run([*install, *tools], check=True)
    files = [f"tests/unit/test_{name}.py" for name in OF_VALUES]
    options = ["-q", "--noconftest", "--tb=short", "-p", "no:cacheprovider"]
    tested = run(programs / "python", "-m", "pytest", *options, *files, cwd=ROOT)
    assert tested.returncode == 0, tested.stdout[-5000:]

    command, app = programs / "durable-pools", "tests.apps.typed:workers"
    assert "export function paymentsChargeCard" in run(command, "types", app, cwd=ROOT).stdout
    assert "--redis-url" in run(command, "run", "--help").stdout

    bus = BullBus(server.client)
    with subprocess.Popen([command, "run", app, f"--redis-url={server.url}"], cwd=ROOT) as worker:
        try:
            until(bus.listeners)
            bus.cancel("a cut emoji: \ud83d")
            assert bus.result(bus.dispatch("texts.measure", "four"))["output"] == 4
            assert bus.result(bus.dispatch("sdk.echo", 1))["output"] == 1
        finally:
            worker.terminate()
    assert worker.returncode == 0


def test_the_operator(tmp_path):
    programs, _ = oldest(tmp_path / "venv", "operator")
    (tmp_path / "t.csv").write_text("arrival_s,duration_s\n0,1\n")
    simulate = [programs / "kubectl-durable", "simulate", "t.csv", "--json", "--plot=t.svg"]
    simulated = run(*simulate, cwd=tmp_path)
    assert json.loads(simulated.stdout)["steps"] == 1, simulated.stderr
    nowhere = {"KUBECONFIG": str(tmp_path / "none")}
    started = run(programs / "durable-operator", "--namespace=n", cwd=tmp_path, env=nowhere)
    assert "cannot find a cluster" in started.stderr
