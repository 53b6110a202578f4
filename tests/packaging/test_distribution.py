"""The project as it is installed elsewhere, and its scripts."""

import json
import os
import subprocess

import pytest

from tests.cluster import engines, tools
from tests.cluster.tools import ROOT
from tests.support.bus import BullBus

UV = os.environ.get("UV", ROOT / ".uv" / "bin" / "uv")


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def installed(folder, requirement):
    subprocess.run([UV, "venv", "-q", folder / "venv"], check=True)
    subprocess.run(
        [UV, "pip", "install", "-q", "--python", folder / "venv", requirement], check=True
    )
    return folder / "venv" / "bin"


def test_the_wheel_serves_a_step_with_no_operator_dependency(tmp_path, server):
    subprocess.run([UV, "build", "-q", "--wheel", "-o", tmp_path], cwd=ROOT, check=True)
    programs = installed(tmp_path, *tmp_path.glob("*.whl"))
    (tmp_path / "steps.py").write_text((ROOT / "examples/documents/steps.py").read_text())
    bus, command = BullBus(server.client), [programs / "durable-pools", "run", "steps:worker"]

    with subprocess.Popen([*command, f"--redis-url={server.url}"], cwd=tmp_path) as worker:
        try:
            result = bus.result(bus.dispatch("documents.keywords", {"text": "the cat, the cat"}))
        finally:
            worker.terminate()

    assert result["output"] == {"words": 4, "top": ["cat"]}
    run(programs / "durable-pools", "init", new := tmp_path / "new", check=True)
    pool = run(programs / "durable-pools", "manifest", "steps:worker", "--image=a", cwd=new)
    assert "- greet\n" in pool.stdout
    assert "needs the operator extra" in run(programs / "kubectl-durable", "status").stderr


def test_the_operator_installs_from_git(tmp_path):
    programs = installed(tmp_path, f"durable-pools[operator] @ git+file://{ROOT}")
    (tmp_path / "t.csv").write_text("arrival_s,duration_s\n0,1\n")
    simulated = run(programs / "kubectl-durable", "simulate", "t.csv", "--json", cwd=tmp_path)
    assert json.loads(simulated.stdout)["steps"] == 1
    nowhere = {"KUBECONFIG": str(tmp_path / "none")}
    started = run(programs / "durable-operator", "--namespace=n", cwd=tmp_path, env=nowhere)
    assert "cannot find a cluster" in started.stderr


def test_the_workflows_and_the_shell_scripts_pass_their_linters():
    options = {"cwd": ROOT, "env": os.environ | {"PATH": tools.path_with("linters")}, "check": True}
    subprocess.run(["actionlint", *ROOT.glob(".github/workflows/*")], **options)
    ours = [path for path in (ROOT / "tests/cluster/local-kind").rglob("*") if path.is_file()]
    scripts = [path for path in ours if path.read_bytes().startswith(b"#!")]
    subprocess.run(["shellcheck", ".ci/run", "scripts/push", *scripts], **options)


@pytest.mark.parametrize("registry", ["", "team", "https://r.example.com", "r.example.com/Team"])
def test_a_registry_that_cannot_be_pushed_to_is_refused_before_anything_is_built(registry):
    refused = subprocess.run([ROOT / "scripts/push", registry], capture_output=True, text=True)
    assert (refused.returncode, f"REGISTRY is '{registry}'" in refused.stderr) == (2, True)


def test_with_no_way_to_start_a_cluster_it_says_what_is_missing(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(engines.NoCluster, match=r"lacks Docker, and for a private .* lacks root"):
        engines.choose()
