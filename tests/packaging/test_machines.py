"""What the tests and the demo need of the machine that they run on."""

import subprocess

import pytest
import yaml

from tests.cluster import engines, stages, tools
from tests.cluster.kind import THREE_NODES, Cluster


def program(folder, name, script=""):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return folder / name


def test_the_workflow_fetches_the_history_that_the_tests_build_from():
    workflow = yaml.safe_load((tools.ROOT / ".github/workflows/test.yaml").read_text())
    assert workflow["jobs"]["kind"]["steps"][0]["with"]["fetch-depth"] == 0


def test_kinds_node_is_pinned_to_the_kubernetes_of_the_other_tools():
    assert engines.Docker.node_image.startswith(f"kindest/node:v{tools.KUBERNETES}@sha256:")


def test_the_cluster_of_three_nodes_differs_only_in_its_workers():
    one = yaml.safe_load((tools.ROOT / "kind-config.yaml").read_text())
    workers = [{"role": "worker"}] * 2
    assert yaml.safe_load(THREE_NODES.read_text()) == one | {"nodes": one["nodes"] + workers}


def test_the_config_and_the_node_image_are_chosen_by_variables(tmp_path, monkeypatch):
    def chosen():
        return Cluster(engines.Docker()).node_image_options()

    monkeypatch.delenv("KIND_NODE_IMAGE", raising=False)
    monkeypatch.setenv("KIND_CONFIG", str(config := tmp_path / "mine.yaml"))
    with pytest.raises(engines.NoCluster, match=r"mine\.yaml cannot be read"):
        chosen()
    config.write_text("nodes: [{role: control-plane}]")
    assert chosen() == ["--image", engines.Docker.node_image]
    config.write_text("nodes: [{role: control-plane, image: its-own}]")
    assert chosen() == []
    monkeypatch.setenv("KIND_NODE_IMAGE", "another")
    assert chosen() == ["--image", "another"]


def test_an_image_that_is_at_hand_is_not_pulled(tmp_path, monkeypatch):
    script = f'case "$*" in pull*) echo "$2" >> {tmp_path}/pulled ;; *absent) exit 1 ;; esac'
    program(tmp_path, "docker", script)
    monkeypatch.setenv("PATH", str(tmp_path))
    for image in ("present", "absent"):
        stages.pull(engines.Docker(), image)
    assert (tmp_path / "pulled").read_text() == "absent\n"


def test_a_half_made_kind_cluster_is_removed(tmp_path, monkeypatch):
    # Such a cluster has a container, and no kubeconfig to get.
    kind = program(tmp_path, "kind", f'[ "$1" = delete ] && : > {tmp_path}/deleted')
    monkeypatch.setattr(tools, "program", lambda *_: kind)
    cluster = Cluster(engines.Docker())
    assert not cluster.is_up()
    cluster.stop()
    assert (tmp_path / "deleted").exists()


def test_without_apt_the_machines_own_prometheus_is_used(tmp_path, monkeypatch):
    monkeypatch.setattr(tools, "CACHE", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "own"))
    with pytest.raises(FileNotFoundError, match="brew install prometheus"):
        tools.install("prometheus")

    program(tmp_path / "own", "prometheus")
    program(tmp_path / "own", "promtool", "echo mine")
    assert subprocess.check_output([tools.program("prometheus", "promtool")]) == b"mine\n"
