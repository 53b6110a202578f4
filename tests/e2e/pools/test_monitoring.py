import json
import subprocess
from contextlib import contextmanager

import requests

from tests.cluster import tools
from tests.support import chart
from tests.support.waiting import free_port, until


@contextmanager
def prometheus(folder, kube, targets):
    """It scrapes through the API server, and labels each pod as the chart's PodMonitors do."""
    scrapes = [
        {
            "job_name": pod,
            "metrics_path": f"/api/v1/namespaces/{namespace}/pods/{pod}:8080/proxy/metrics",
            "static_configs": [{"targets": [kube.root.removeprefix("http://")], "labels": labels}],
        }
        for namespace, pod, labels in targets
    ]
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": scrapes}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command = [tools.program("prometheus", "prometheus"), *flags, f"--web.listen-address={address}"]

    def query(expression):
        try:
            reply = requests.get(f"http://{address}/api/v1/query", {"query": expression}, timeout=9)
        except requests.ConnectionError:
            return []
        assert reply.status_code in (200, 503), reply.text
        return reply.json()["data"]["result"] if reply.ok else []

    with subprocess.Popen(command, cwd=folder) as process:
        try:
            yield query
        finally:
            process.kill()


def test_every_query_of_the_dashboard_returns_data(team, kube, tmp_path):
    limits = [{"name": "api", "steps": ["work"], "concurrency": 4, "rate": "100/s"}]
    team.add_pool(concurrency=4, limits=limits, scaling={"minReplicas": 1, "maxReplicas": 1})
    team.says("Serving")
    labels = {"namespace": team.name, "pool": "pool"}
    targets = [(team.name, pod, labels) for pod in team.pods()]
    operators = kube.items("pods", chart.NAMESPACE, "app.kubernetes.io/name=durable-operator")
    targets += [(chart.NAMESPACE, pod["metadata"]["name"], {}) for pod in operators]
    text = (chart.CHART / "files" / "dashboard.json").read_text()
    for name, value in {"__rate_interval": "1m", "namespace": team.name, "pool": "pool"}.items():
        text = text.replace(f"${name}", value)

    with prometheus(tmp_path, kube, targets) as query:
        until(lambda: len(query("up == 1")) == len(targets), 60, every=0.5)
        team.engine(20, seconds=0.2).outputs()
        for target in (t for panel in json.loads(text)["panels"] for t in panel["targets"]):

            def has_data(expression=target["expr"]):
                return any(series["value"][1] != "NaN" for series in query(expression))

            until(has_data, 60, what=target["expr"], every=0.5)
