"""No pool can harm another, on a real API server. tests/unit/controllers has many more cases."""

import json
import time

import psutil
import pytest
from hypothesis import HealthCheck, Phase, given, settings

from tests.e2e.operator.test_brokers import works
from tests.e2e.tenant import BROKERS, POOLS
from tests.support.kube import condition, manifest
from tests.support.operator import redis_of
from tests.support.redis_server import RedisServer
from tests.support.specs import broker_specs, pool_specs
from tests.support.waiting import throughout, until

TWICE = [{"name": "x", "ports": [{"name": "a"}]}, {"name": "x", "ports": []}]
MISTAKES = {
    "twice": ({"podTemplate": {"spec": {"containers": TWICE}}}, "containers[1].ports is given"),
    "nested": (
        {"worker": {"resources": {"requests": {"limits": {"cpu": 1}}}}},
        "spec.worker.resources.requests.limits is not a quantity",
    ),
    "megabytes": (
        {"worker": {"resources": {"limits": {"memory": "512MB"}}}},
        "spec.worker.resources.limits.memory is not a quantity. Did you mean 512Mi?",
    ),
    "millibytes": (
        {"worker": {"resources": {"limits": {"memory": "512m"}}}},
        "spec.worker.resources.limits.memory is 512m, which means 0.512 bytes. Did you mean 512Mi?",
    ),
    "volume": (
        {"podTemplate": {"spec": {"volumes": [{"name": "v", "emptyDir": {"sizeLimit": "1GB"}}]}}},
        "quantities must match",
    ),
}


def assert_the_others_go_on(tenant, operator, server):
    """A pool wakes, and a deleted one's user is swept, even under a new leader."""
    for name in ("good", "doomed"):
        tenant.add_pool(name, steps=[name])
        tenant.says("Idle", name)
    user = tenant.secret("doomed-redis")["username"]
    with operator.stopped():
        tenant.kube.delete(POOLS, tenant.name, "doomed")
    tenant.bus.dispatch("good")
    until(lambda: tenant.replicas("good") and user not in server.client.acl_users())


def test_each_mistake_is_named_by_its_own_object(tenant, new_tenant, operator, server):
    for name, (spec, _) in MISTAKES.items():
        tenant.add_pool(name, steps=[name], **spec)
    tenant.add_pool("newest", partition="\U0001fa77")
    nowhere = new_tenant({"url": "redis://redis..infra"})

    for name, (_, cause) in MISTAKES.items():
        ready = until(
            lambda n=name: (c := condition(tenant.pool(n))).get("status") == "False" and c
        )
        assert cause in ready["message"]
    if "\U0001fa77".isprintable():  # from Python 3.12
        tenant.says("Idle", "newest")
    else:
        assert "spec.partition has the character U+1FA77" in tenant.says("InvalidSpec", "newest")
    assert "spec.redis.url" in until(lambda: condition(nowhere.broker()))["message"]
    assert_the_others_go_on(tenant, operator, server)


def test_a_template_nested_thousands_deep_stops_no_watch(tenant, operator, server, kube):
    spec = tenant.defaults | {"broker": tenant.name, "podTemplate": {"spec": "HERE"}}
    text = json.dumps(manifest("DurableWorkerPool", "deep", tenant.name, spec=spec))
    text = text.replace('"HERE"', '{"a":' * 3000 + "1" + "}" * 3000)
    kube.send("POST", POOLS, tenant.name, data=text).raise_for_status()
    try:
        until(lambda: "spec.podTemplate.spec is nested" in str(tenant.events("InvalidSpec")))
        assert_the_others_go_on(tenant, operator, server)
    finally:
        kube.send("DELETE", POOLS, tenant.name, "deep")


def test_the_specs_of_the_property_test_are_ones_that_the_api_server_accepts(tenant, kube):
    answers = []

    @settings(max_examples=40, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(pool_specs, broker_specs)
    def offer(pool, broker):
        for plural, body in (
            (POOLS, manifest("DurableWorkerPool", "it", tenant.name, spec=pool)),
            (BROKERS, manifest("DurableBroker", "it", spec=broker)),
        ):
            home = body["metadata"].get("namespace")
            answers.append(kube.send("POST", plural, home, json=body, params={"dryRun": "All"}).ok)

    offer()
    assert sum(answers) > len(answers) / 2  # They are drawn a little wide, to miss none.


def test_an_edit_takes_no_live_pools_queue_even_across_a_restart(tenant, operator):
    for name in ("a-older", "b-younger"):
        tenant.add_pool(name, steps=[name])
        tenant.says("Idle", name)
    before = [tenant.deployment(name)["spec"] for name in ("a-older", "b-younger")]

    tenant.edit_pool("a-older", steps=["a-older", "b-younger"])
    assert "b-younger already serves" in tenant.says("QueueConflict", "a-older", timeout=15)
    with operator.stopped():
        pass

    until(lambda: operator.is_leader)
    throughout(
        2, lambda: [tenant.deployment(n)["spec"] for n in ("a-older", "b-younger")] == before
    )
    for name in ("b-younger", "a-older"):
        assert tenant.replicas("a-older") == 0
        tenant.bus.dispatch(name)
        until(lambda n=name: tenant.replicas(n))
    assert condition(tenant.pool("a-older"))["reason"] == "QueueConflict"


def test_a_pod_made_by_hand_brings_no_withdrawn_login_back(tenant, operator, kube):
    tenant.add_pool()
    tenant.says("Idle")
    url, template = tenant.secret()["url"], tenant.deployment()["spec"]["template"]
    (grant,) = tenant.broker()["spec"]["namespaces"]
    tenant.edit_broker(namespaces=[grant | {"allowFrom": []}])
    until(lambda: not works(url) and not tenant.deployment())

    until(lambda: kube.get("serviceaccounts", tenant.name, "default"))
    template["metadata"] |= {"name": "by-hand", "namespace": tenant.name}
    kube.create("pods", template)

    until(lambda: tenant.status().get("pods") or works(url))
    throughout(2, lambda: not works(url))
    with operator.stopped():
        pass
    until(lambda: operator.is_leader)
    throughout(3, lambda: not works(url))


def test_a_pool_deleted_and_applied_again_at_once_wakes_for_its_first_job(tenant, kube):
    tenant.add_pool()
    tenant.says("Idle")
    for _ in range(3):
        kube.delete(POOLS, tenant.name, "pool")
        uid = tenant.add_pool()["metadata"]["uid"]
        tenant.bus.dispatch("work")
        until(lambda u=uid: u in str(tenant.deployment()) and tenant.replicas())
    assert tenant.events("NameConflict") == []


@pytest.mark.parametrize("key", ["1:lock", "id"])
def test_a_huge_value_in_redis_never_reaches_the_operator(new_tenant, operator, tmp_path, key):
    with RedisServer(tmp_path / "bare") as server:
        tenant = new_tenant(redis_of(server))
        tenant.add_pool()
        tenant.says("Idle")
        process, queue = psutil.Process(operator.process.pid), tenant.bus.queue("work")
        before = process.memory_info().rss

        server.client.setrange(f"{queue}{key}", 0, f"py-pod:{int(time.time() * 1000)}:")
        server.client.setrange(f"{queue}{key}", 200 * 2**20, "x")
        server.client.lpush(f"{queue}active", 1)

        until(lambda: tenant.status().get("active"))
        assert process.memory_info().rss - before < 20 * 2**20
        assert server.client.info("stats")["total_net_output_bytes"] < 2**20
        assert server.client.info("memory")["used_memory_vm_eval"] < 20 * 2**20


def test_a_server_that_will_not_identify_itself_gets_no_colliding_login(tenant, new_tenant, server):
    until(lambda: tenant.secret("durable-engine"))
    server.client.execute_command("ACL", "SETUSER", "default", "-info")
    clash = {"prefix": f"durable-{tenant.name}", "namespaces": []}
    other = new_tenant(redis_of(server, url=f"redis://localhost:{server.port}"), **clash)
    other.edit_broker(namespaces=[{"name": "default", "allowFrom": [other.name]}])
    other.add_pool(namespace="default")

    assert "has not identified itself" in other.says("BrokerUnreachable", timeout=15)
    assert not [user for user in server.client.acl_users() if other.name in user]
    refusal = other.plugin("purge", "default", "--broker", other.name, "--yes").stderr
    assert "may be another namespace's" in refusal

    server.client.execute_command("ACL", "SETUSER", "default", "+info")
    assert "on the same server" in other.says("NamespaceNotGranted")


def test_the_plugin_trusts_no_tenants_pod_or_lease(tenant, kube):
    tenant.add_pool()
    tenant.says("Idle")
    until(lambda: kube.get("serviceaccounts", tenant.name, "default"))
    labels = {"app.kubernetes.io/name": "durable-operator"}
    spec = tenant.deployment()["spec"]["template"]["spec"]
    kube.create("pods", manifest("Pod", "impostor", tenant.name, labels, spec=spec))
    kube.patch("pods", tenant.name, "impostor/status", {"status": {"phase": "Running"}})
    lease = {"holderIdentity": "impostor_1", "renewTime": "2099-01-01T00:00:00.000000Z"}
    metadata = {"name": "durable-operator", "namespace": tenant.name}
    kube.create("leases", {"metadata": metadata, "spec": lease})

    findings = json.loads(tenant.plugin("doctor", "pool", "-o", "json").stdout)

    assert "impostor" not in str(findings)
    assert [each["verdict"] for each in findings if each["check"] == "queues"] == ["ok"]
    assert "Delete it first" in tenant.plugin("purge", tenant.name, "--yes").stderr
