import subprocess

import pytest
import yaml

from tests.cluster import tools
from tests.support import release
from tests.support.chart import render


def objects(*values, **options):
    documents = filter(None, yaml.safe_load_all(render(*values, **options).stdout))
    return {(each["kind"], each["metadata"]["name"]): each for each in documents}


def test_rendering_twice_gives_the_same_text_and_no_secret():
    assert render().stdout == render().stdout
    assert not [kind for kind, _ in objects() if kind == "Secret"]


def test_an_outside_redis_replaces_the_bundled_one():
    made = objects("redis.enabled=false", "broker.redis.url=rediss://redis.infra")
    assert made["DurableBroker", "default"]["spec"]["redis"] == {"url": "rediss://redis.infra"}
    assert ("StatefulSet", "durable-redis") not in made


POSTGRES = "broker.postgres.url=postgresql://db/shop,broker.postgres.credentialsSecretRef.name=op"


@pytest.mark.parametrize("more", ["networkPolicy.enabled=true", "redis.enabled=false"])
def test_a_broker_on_postgresql_is_installed_with_no_redis(more):
    workers = {"workerCredentialsSecretRef": {"name": "durable-worker"}}
    assert objects(POSTGRES, more)["DurableBroker", "default"]["spec"] == {
        "transport": "adonis-queue",
        "isolation": "External",
        "prefix": "durable",
        "postgres": {"url": "postgresql://db/shop", "credentialsSecretRef": {"name": "op"}},
        "namespaces": [{"name": "default", "allowFrom": ["default"], **workers}],
    }
    assert "durable-redis" not in render(POSTGRES, more).stdout


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("broker.postgres.url=postgresql://db/shop", "needs url and credentialsSecretRef"),
        (f"{POSTGRES},broker.isolation=ACL", "broker.isolation must be External"),
        (f"{POSTGRES},broker.redis.url=redis://r", "not both"),
        ("redis.enabled=false", "set broker.redis.url"),
        ("broker.redis.url=redis://r", "also set redis.enabled to false"),
        ("operator.replcas=1", "replcas"),
    ],
)
def test_wrong_values_are_refused_by_name(value, message):
    assert message in render(value, check=False).stderr


def redis_pod(*values, **options):
    return objects(*values, **options)["StatefulSet", "durable-redis"]["spec"]["template"]


@pytest.mark.parametrize(
    ("values", "request_"),
    [
        ((), "1024Mi"),
        (("redis.maxmemory=3GB", "redis.resources.limits.memory=6Gi"), "3072Mi"),
        (("redis.maxmemory=1500m",), "1430Mi"),
        (("redis.maxmemory=100mb",), "256Mi"),
        (("redis.resources.limits.memory=0.5Gi",), "0.5Gi"),
        (("redis.resources.limits=null",), "1024Mi"),
        (("redis.resources.requests.memory=300Mi",), "300Mi"),
    ],
)
def test_redis_requests_the_memory_that_it_may_fill(values, request_):
    assert (
        redis_pod(*values)["spec"]["containers"][0]["resources"]["requests"]["memory"] == request_
    )


@pytest.mark.parametrize(
    "more", ["redis.maxmemory=2gb", "redis.resources=null", "redis.resources.requests.memory=null"]
)
def test_an_upgrade_does_not_restart_a_redis_that_would_lose_its_jobs(more):
    values = ("redis.persistence.enabled=false", more)
    first_release = release.source() / "charts" / "durable-pools"
    assert redis_pod(*values) == redis_pod(*values, folder=first_release)


def operator_pod():
    return objects()["Deployment", "durable-operator"]["spec"]["template"]


def test_an_operator_that_is_short_of_cpu_has_minutes_to_start_and_to_answer():
    (container,) = operator_pod()["spec"]["containers"]
    for name, seconds in (("startupProbe", 600), ("livenessProbe", 120)):
        probe = container[name]
        assert probe["periodSeconds"] * probe["failureThreshold"] >= seconds
        assert probe["timeoutSeconds"] >= 20


def test_the_operators_of_one_release_prefer_different_nodes():
    pod = operator_pod()
    (spread,) = pod["spec"]["topologySpreadConstraints"]
    assert spread["labelSelector"]["matchLabels"] == pod["metadata"]["labels"]
    assert spread["topologyKey"] == "kubernetes.io/hostname"
    assert spread["whenUnsatisfiable"] == "ScheduleAnyway"
    assert spread["matchLabelKeys"] == ["pod-template-hash"]


def test_editing_pools_is_not_given_to_everyone_who_can_edit():
    def aggregates(*values):
        labels = objects(*values)["ClusterRole", "durable-pools-edit"]["metadata"]["labels"]
        return "rbac.authorization.k8s.io/aggregate-to-edit" in labels

    assert (aggregates(), aggregates("rbac.aggregateToEdit=true")) == (False, True)


def test_every_user_may_read_the_lease_and_where_it_is_and_nothing_more():
    made, name = objects(), "durable-pools-lease-reader"
    for kind, resource in (("Role", "leases"), ("ClusterRole", "clusterrolebindings")):
        (rule,) = made[kind, name]["rules"]
        assert (rule["resources"], rule["verbs"]) == ([resource], ["get"])
        assert rule["resourceNames"] == ["durable-operator"]
        binding = made[f"{kind}Binding", name]
        assert (binding["roleRef"]["kind"], binding["roleRef"]["name"]) == (kind, name)
        assert [each["name"] for each in binding["subjects"]] == ["system:authenticated"]
    (account,) = made["ClusterRoleBinding", "durable-operator"]["subjects"]
    assert account["namespace"] == made["Role", name]["metadata"]["namespace"]
    assert name not in {each for _, each in objects("rbac.leaseReaders=null")}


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


def test_only_a_redis_with_a_volume_syncs_each_write():
    for has_volume in (True, False):
        pod = redis_pod(f"redis.persistence.enabled={str(has_volume).lower()}")
        script = pod["spec"]["containers"][0]["args"][0]
        assert ("--appendfsync always --databases 1024 \\" in script) == has_volume
        assert ("--appendonly yes --save '' \\" in script) != has_volume  # so it is not restarted
