"""A pool becomes a Deployment, a Secret and a Redis user, and they stay as they should be."""

import json

import pytest
import redis

from tests.e2e.tenant import POOLS, ROLLING
from tests.support.kube import condition, kubectl, manifest
from tests.support.waiting import throughout, until


def container(tenant):
    return tenant.deployment()["spec"]["template"]["spec"]["containers"][0]


def variables(tenant):
    return {variable["name"]: variable.get("value") for variable in container(tenant)["env"]}


def test_a_pool_gets_its_children_and_its_deletion_leaves_nothing(tenant, server, kube):
    tenant.add_pool()
    tenant.says("Idle")

    secret = tenant.secret()
    assert secret.keys() == {"url", "host", "port", "username", "password", "db", "prefix"}
    assert secret["prefix"] == f"durable-{tenant.name}"
    client, key = redis.Redis.from_url(secret["url"]), tenant.status()["queues"][0]["key"]
    assert (key, client.llen(key)) == (f"bull:durable-{tenant.name}-tasks-work:wait", 0)
    with pytest.raises(redis.exceptions.NoPermissionError):
        client.llen(key.replace("work", "other"))
    assert tenant.replicas() == 0
    header, row = map(str.split, kubectl("get", "dwp", "-n", tenant.name).stdout.splitlines())
    assert header == ["NAME", "READY", "WAITING", "OLDEST", "ACTIVE", "REASON", "AGE"]
    assert row[:-1] == ["pool", "0/0", "0", "0s", "0", "Idle"]
    assert tenant.pool()["metadata"].get("finalizers") is None

    kube.delete(POOLS, tenant.name, "pool")

    until(lambda: not (tenant.deployment() or tenant.secret()), 60)
    until(lambda: secret["username"] not in server.client.acl_users())


def test_a_pool_at_rest_causes_no_writes(tenant):
    tenant.add_pool()
    tenant.says("Idle")
    until(
        lambda: tenant.events("Ready") and tenant.deployment().get("status", {}).get("conditions")
    )
    versions = tenant.pool()["metadata"]["resourceVersion"], tenant.events()
    throughout(
        3, lambda: (tenant.pool()["metadata"]["resourceVersion"], tenant.events()) == versions
    )
    assert (
        tenant.deployment()["metadata"]["generation"]
        == tenant.pool()["metadata"]["generation"]
        == 1
    )


def test_an_edit_reaches_the_deployment_and_a_removed_field_leaves_it(tenant):
    tenant.add_pool(concurrency=4, worker={"resources": {"limits": {"cpu": 0.5}}}, rollout=ROLLING)
    tenant.says("Idle")
    assert variables(tenant)["DURABLE_CONCURRENCY"] == "4"
    assert container(tenant)["resources"]["limits"] == {"cpu": "500m"}

    tenant.edit_pool(concurrency=None, worker={"image": "worker:2"})

    until(lambda: container(tenant)["image"] == "worker:2")
    assert "DURABLE_CONCURRENCY" not in variables(tenant)


def test_hand_edits_are_undone(tenant, kube):
    tenant.add_pool()
    tenant.says("Idle")
    spec, secret = tenant.deployment()["spec"], tenant.secret()

    for command in (
        "set image deployment/pool worker=other:1",
        "set env deployment/pool ADDED=1",
        "scale deployment/pool --replicas=3",
        "rollout pause deployment/pool",
        "label deployment/pool app.kubernetes.io/managed-by-",
        "delete deployment/pool",
        'patch secret/pool-redis -p {"stringData":{"password":"mine","added":"1"}}',
        "delete secret/pool-redis",
    ):
        kubectl("-n", tenant.name, *command.split())
        until(
            lambda: (tenant.deployment() or {}).get("spec") == spec and tenant.secret() == secret,
            what=f"`{command}` to be undone",
        )
        until(lambda: len(tenant.deployment()["metadata"]["labels"]) == 2)


def annotating(name):
    patch = {"spec": {"template": {"metadata": {"annotations": {name: "1"}}}}}
    return f"patch deployment/pool -p {json.dumps(patch, separators=(',', ':'))}"


def test_a_restart_is_left_to_take_its_course(tenant):
    sidecar = {"containers": [{"name": "proxy", "image": "proxy:1"}]}
    tenant.add_pool(podTemplate={"metadata": {"annotations": {"mine": "1"}}, "spec": sidecar})
    tenant.says("Idle")

    for command in (
        "rollout restart deployment/pool",
        annotating("vso.secrets.hashicorp.com/restartedAt"),
        annotating("reloader.stakater.com/last-reloaded-from"),
        "set env deployment/pool STAKATER_KEYS_SECRET=1",
        "set env deployment/pool -c worker STAKATER_CA_CONFIGMAP=1",
        "set env deployment/pool STAKATER_KEYS_SECRET=2",
    ):
        spec = json.loads(kubectl("-n", tenant.name, *command.split(), "-o=json").stdout)["spec"]
        # Once this edit has been undone, the operator has dealt with the restart too.
        kubectl("-n", tenant.name, "set", "env", "deployment/pool", "ADDED=1")
        until(lambda: "ADDED" not in variables(tenant))
        assert tenant.deployment()["spec"] == spec, command

    removed = {"metadata": None, "spec": {"containers": None}}
    tenant.edit_pool(worker={"image": "worker:2"}, podTemplate=removed, rollout=ROLLING)

    until(lambda: container(tenant)["image"] == "worker:2")
    template = tenant.deployment()["spec"]["template"]
    assert (len(template["spec"]["containers"]), variables(tenant)["STAKATER_KEYS_SECRET"]) == (
        1,
        "2",
    )
    assert "mine" not in template["metadata"]["annotations"]


def test_a_restart_of_a_guarded_pool_reaches_its_candidate(tenant, kube):
    def candidate():
        found = kube.items("deployments", tenant.name, "durablepools.dev/candidate")
        return found and found[0]["spec"]["template"]

    tenant.add_pool()
    tenant.says("Idle")
    tenant.edit_pool(worker={"image": "worker:2"})
    before = until(candidate)

    kubectl("-n", tenant.name, *annotating("vso.secrets.hashicorp.com/restartedAt").split())

    restarted = until(lambda: (now := candidate()) != before and now)
    throughout(1, lambda: candidate() == restarted)
    assert container(tenant)["image"] == "worker:1"


def test_a_secret_or_deployment_of_someone_elses_is_never_overwritten(tenant, kube):
    kube.create("secrets", manifest("Secret", "pool-redis", tenant.name, stringData={"mine": "1"}))
    kubectl("-n", tenant.name, "create", "deployment", "second", "--image=theirs", "--replicas=0")
    tenant.add_pool()
    tenant.add_pool("second", steps=["other"])

    assert f"Secret {tenant.name}/pool-redis exists" in tenant.says("NameConflict")
    assert f"Deployment {tenant.name}/second exists" in tenant.says("NameConflict", "second")

    assert tenant.secret() == {"mine": "1"}
    assert tenant.deployment("second")["metadata"]["generation"] == 1
    kube.delete("secrets", tenant.name, "pool-redis")
    tenant.says("Idle")


def test_one_pools_fault_is_its_own_condition_and_harms_no_other(tenant, new_tenant):
    silent = new_tenant({"url": "redis://127.0.0.1:1"})
    silent.add_pool()
    tenant.add_pool("ungranted", namespace="elsewhere")
    tenant.add_pool("lost", broker="nowhere")
    tenant.add_pool(
        "garbled", steps=["b"], podTemplate={"spec": {"containers": {"name": "worker"}}}
    )
    tenant.add_pool("typo", steps=["c"], podTemplate={"spec": {"nodeSelecter": {"a": "b"}}})
    tenant.add_pool("clash", steps=["d"], worker={"env": [{"name": "DURABLE_STEPS", "value": "x"}]})
    tenant.add_pool()

    assert "127.0.0.1:1 cannot be reached" in silent.says("BrokerUnreachable")
    assert f"Add {tenant.name} to allowFrom" in tenant.says("NamespaceNotGranted", "ungranted")
    assert "no DurableBroker nowhere" in tenant.says("BrokerNotFound", "lost")
    assert "spec.containers must be a list" in tenant.says("InvalidPodTemplate", "garbled")
    assert "nodeSelecter" in tenant.says("InvalidPodTemplate", "typo")
    assert "sets DURABLE_STEPS" in tenant.says("InvalidPodTemplate", "clash")
    assert (tenant.deployment("ungranted"), tenant.secret("ungranted-redis")) == (None, {})
    assert until(lambda: tenant.events("NamespaceNotGranted"))
    tenant.bus.dispatch("work")
    until(tenant.replicas)


def test_a_refused_template_leaves_the_old_one_scaling(tenant):
    tenant.add_pool(rollout=ROLLING)
    tenant.says("Idle")
    tenant.edit_pool(podTemplate={"spec": {"restartPolicy": "Sometimes"}})
    assert "restartPolicy" in tenant.says("InvalidPodTemplate")

    tenant.bus.dispatch("work")

    until(tenant.replicas)
    assert condition(tenant.pool())["reason"] == "InvalidPodTemplate"


def test_pods_that_admission_refuses_are_explained(tenant, new_tenant, kube):
    hard = {"pods": "0"}
    kube.create(
        "resourcequotas", manifest("ResourceQuota", "none", tenant.name, spec={"hard": hard})
    )
    until(lambda: kube.get("resourcequotas", tenant.name, "none").get("status"))
    tenant.add_pool(scaling={"minReplicas": 1})
    other = new_tenant()
    other.add_pool(scaling={"minReplicas": 1}, podTemplate={"spec": {"hostNetwork": True}})

    assert "exceeded quota: none" in tenant.says("QuotaExceeded")
    until(lambda: "violates PodSecurity" in condition(other.pool()).get("message", ""))
    other.says("InvalidPodTemplate")


def test_a_second_pool_on_a_queue_waits_for_the_first_to_go(tenant, kube):
    tenant.add_pool("first", steps=["a:b"])
    tenant.add_pool("second", steps=["a-b"])
    tenant.add_pool("third", steps=["a-b"], partition="acme")

    assert f"Pool {tenant.name}/first already" in tenant.says("QueueConflict", "second")

    tenant.says("Idle", "third")
    assert tenant.deployment("second") is None
    kube.delete(POOLS, tenant.name, "first")
    tenant.says("Idle", "second")
