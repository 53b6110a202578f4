import subprocess

import pytest
import yaml

from tests.cluster import tools
from tests.support.chart import render


def objects(*values):
    documents = filter(None, yaml.safe_load_all(render(*values).stdout))
    return {(each["kind"], each["metadata"]["name"]): each for each in documents}


def test_rendering_twice_gives_the_same_text_and_no_secret():
    assert render().stdout == render().stdout
    assert not [kind for kind, _ in objects() if kind == "Secret"]


def test_an_outside_redis_replaces_the_bundled_one():
    made = objects("redis.enabled=false", "broker.redis.url=rediss://redis.infra")
    assert made["DurableBroker", "default"]["spec"]["redis"] == {"url": "rediss://redis.infra"}
    assert ("StatefulSet", "durable-redis") not in made


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("redis.enabled=false", "set broker.redis.url"),
        ("broker.redis.url=redis://r", "also set redis.enabled to false"),
        ("operator.replcas=1", "replcas"),
    ],
)
def test_wrong_values_are_refused_by_name(value, message):
    assert message in render(value, check=False).stderr


def test_editing_pools_is_not_given_to_everyone_who_can_edit():
    def aggregates(*values):
        labels = objects(*values)["ClusterRole", "durable-pools-edit"]["metadata"]["labels"]
        return "rbac.authorization.k8s.io/aggregate-to-edit" in labels

    assert (aggregates(), aggregates("rbac.aggregateToEdit=true")) == (False, True)


def test_the_optional_parts_render_with_their_labels():
    switches = ("monitoring.podMonitor", "monitoring.alerts", "monitoring.dashboard")
    switches += ("networkPolicy.enabled", "podDisruptionBudget.enabled")
    made = objects(*(f"{each}=true" for each in switches), "monitoring.labels.release=prometheus")

    added = {kind for kind, _ in made.keys() - objects().keys()}
    assert added == {
        *["PodMonitor", "PrometheusRule", "ConfigMap", "NetworkPolicy", "PodDisruptionBudget"]
    }
    labels = made["ConfigMap", "durable-pools-dashboard"]["metadata"]["labels"]
    assert (labels["release"], labels["grafana_dashboard"]) == ("prometheus", "1")
    assert made["PrometheusRule", "durable-pools"]["spec"]["groups"][0]["rules"]


def test_the_alerts_fire_when_they_should_and_not_otherwise():
    command = [tools.program("prometheus", "promtool"), "test", "rules", "alerts.yaml"]
    subprocess.run(command, cwd=tools.ROOT / "tests" / "packaging", check=True)
