"""What the tests and the demo need of the machine that they run on."""

import subprocess

import pytest
import yaml

from tests.cluster import backends, stages, tools


def program(folder, name, script=""):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return folder / name


def test_the_workflow_fetches_the_history_that_the_tests_build_from():
    workflow = yaml.safe_load((tools.ROOT / ".github/workflows/test.yaml").read_text())
    assert workflow["jobs"]["kind"]["steps"][0]["with"]["fetch-depth"] == 0


def test_kinds_node_is_pinned_to_the_kubernetes_of_the_other_tools():
    (node,) = yaml.safe_load((tools.ROOT / "kind-config.yaml").read_text())["nodes"]
    assert node["image"].startswith(f"kindest/node:v{tools.KUBERNETES}@sha256:")


def test_a_half_made_kind_cluster_is_removed(tmp_path, monkeypatch):
    # Such a cluster has a container, and no kubeconfig to get.
    kind = program(tmp_path, "kind", f'[ "$1" = delete ] && : > {tmp_path}/deleted')
    monkeypatch.setattr(tools, "program", lambda *_: kind)
    assert not backends.Kind().is_up()
    stages.stop(backends.Kind())
    assert (tmp_path / "deleted").exists()


def test_without_apt_the_machines_own_prometheus_is_used(tmp_path, monkeypatch):
    monkeypatch.setattr(tools, "CACHE", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "own"))
    with pytest.raises(FileNotFoundError, match="brew install prometheus"):
        tools.install("prometheus")

    program(tmp_path / "own", "prometheus")
    program(tmp_path / "own", "promtool", "echo mine")
    assert subprocess.check_output([tools.program("prometheus", "promtool")]) == b"mine\n"
