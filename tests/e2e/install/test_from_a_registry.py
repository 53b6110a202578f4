"""Publishes to a real registry, and installs from it, with the commands in docs/operations.md."""

import re

import pytest
import trustme

from tests.cluster import engines, stages
from tests.cluster.tools import ROOT
from tests.support import chart, tutorial
from tests.support.kube import condition, kubectl, run
from tests.support.waiting import free_port, until

_CONTAINER = "durable-pools-registry"


@pytest.fixture
def registry(kube, tmp_path):
    """Its address, which is the same for the nodes. Its CA is in `tmp_path`."""
    stages.pull(engines.Docker(), stages.REGISTRY)
    authority, address = trustme.CA(), f"localhost:{(port := free_port())}"
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    tls = (f"--env=REGISTRY_HTTP_TLS_{part}=/pem" for part in ("CERTIFICATE", "KEY"))
    network = "--network=kind", f"--publish=127.0.0.1:{port}:5000"
    run("docker", "create", f"--name={_CONTAINER}", *network, *tls, stages.REGISTRY)
    try:
        run("docker", "cp", tmp_path / "pem", f"{_CONTAINER}:/pem")
        run("docker", "start", _CONTAINER)
        template = "--format={{.NetworkSettings.Networks.kind.IPAddress}}"
        ip = run("docker", "inspect", template, _CONTAINER).stdout.strip()
        folder = f"/etc/containerd/certs.d/{address}"
        for node in kube.items("nodes"):
            write = "sh", "-c", f"mkdir -p {folder} && cat > {folder}/hosts.toml"
            hosts = f'[host."https://{ip}:5000"]\nskip_verify = true\n'
            run("docker", "exec", "-i", node["metadata"]["name"], *write, stdin=hosts)
        yield address
    finally:
        run("docker", "rm", "--force", "--volumes", _CONTAINER)


@pytest.mark.timeout(600)
def test_the_chart_and_both_images_run_from_the_registry(kube, registry, tmp_path):
    page = (ROOT / "docs" / "operations.md").read_text()
    commands = re.search("```sh\n(make push.*?)```", page, re.DOTALL)[1].rstrip()
    repository, tag = stages.REDIS.split(":")
    commands += f" --set=redis.image.repository={repository},redis.image.tag={tag}"
    try:
        commands = commands.replace("registry.example.com", registry)
        tutorial.run([commands], ROOT, SSL_CERT_FILE=str(tmp_path / "ca.pem"))

        pulled = {pod["spec"]["containers"][0]["image"] for pod in chart.operators(kube).values()}
        assert pulled == {stages.OPERATOR.replace("localhost", f"{registry}/team")}
        until(
            lambda: condition(kube.get("durablebrokers", None, "default")).get("status") == "True"
        )
        worker = stages.WORKER.replace("localhost", f"{registry}/team")
        pod = "worker", f"--image={worker}", "--restart=Never", f"--namespace={chart.NAMESPACE}"
        kubectl("run", *pod, "--", "durable-pools", "--version")
        phase = "--for=jsonpath={.status.phase}=Succeeded"
        kubectl("wait", phase, "pod/worker", "--timeout=1m", f"--namespace={chart.NAMESPACE}")

        # The first of these installs the commands, which are here already.
        _, *own_cluster = tutorial.commands().own_cluster.splitlines(keepends=True)
        own_cluster = [line.replace("registry.example.com", registry) for line in own_cluster]
        (folder := tmp_path / "greeter").mkdir()
        assert tutorial.run(own_cluster, folder).endswith(tutorial.blocks("json")[0])
    finally:
        chart.remove()
