"""Grants, users and Secrets, on the kinds of Redis that people run."""

import json
import re
from collections import Counter

import pytest
import redis
import trustme

from tests.e2e.tenant import BROKERS, POOLS
from tests.support.bus import BullBus
from tests.support.kube import condition, kubectl, manifest
from tests.support.node import Engine
from tests.support.operator import HOME, redis_of
from tests.support.redis_server import PASSWORD, RedisServer, replicated
from tests.support.waiting import throughout, until


def works(url):
    try:
        return redis.Redis.from_url(url, retry=None, driver_info=None).ping()
    except redis.AuthenticationError:
        return False


def home_secret(kube, tenant_name, **data):
    kube.create("secrets", manifest("Secret", tenant_name, HOME, stringData=data))
    return {"name": tenant_name}


def test_self_service_and_the_withdrawal_of_a_grant(tenant, kube):
    tenant.edit_broker(
        namespaces=None, selfService={"namespaceSelector": {"matchLabels": {"by": tenant.name}}}
    )
    tenant.add_pool()
    tenant.says("NamespaceNotGranted")

    kube.patch("namespaces", None, tenant.name, {"metadata": {"labels": {"by": tenant.name}}})
    tenant.says("Idle")
    urls = tenant.secret()["url"], until(lambda: tenant.secret("durable-engine"))["url"]
    until(lambda: all(map(works, urls)))

    kube.patch("namespaces", None, tenant.name, {"metadata": {"labels": {"by": None}}})
    until(lambda: not any(map(works, urls)))
    until(lambda: not (tenant.deployment() or tenant.secret() or tenant.secret("durable-engine")))


def test_a_second_broker_on_the_same_server_and_prefix_is_refused(tenant, new_tenant, server):
    other = new_tenant(redis_of(server, url=f"redis://localhost:{server.port}"))
    for each in (tenant, other):  # keys go to the broker that is first to be granted them
        until(lambda t=each: t.secret("durable-engine"))
    older, newer = sorted(
        (tenant, other), key=lambda t: (t.broker()["metadata"]["creationTimestamp"], t.name)
    )
    newer.edit_broker(
        prefix=f"durable-{older.name}", namespaces=[{"name": "default", "allowFrom": [newer.name]}]
    )
    until(lambda: "NamespaceRefused" in newer.warnings())
    newer.add_pool(namespace="default")
    assert f"of broker {older.name} on the same server" in newer.says("NamespaceNotGranted")


@pytest.mark.parametrize("server", ["redis-7", "redis", "valkey"], indirect=True)
def test_users_are_repaired_and_orphans_swept_but_nobody_elses_is_touched(tenant, server, kube):
    tenant.add_pool()
    tenant.says("Idle")
    client, user = server.client, tenant.secret()["username"]
    theirs = ["hand-made", f"dp_ffffffff_{tenant.name}_pool_x"]
    for name in theirs:
        client.execute_command("ACL", "SETUSER", name, "on")
    users = sorted(client.acl_list())

    for edit in (("SETUSER", user, "allkeys"), ("DELUSER", user), ("SETUSER", f"{user}x", "on")):
        client.execute_command("ACL", *edit)
        until(lambda: sorted(client.acl_list()) == users, what=f"{edit} to be undone")


def test_users_come_back_after_a_restart_and_the_risks_are_named(new_tenant, operator, tmp_path):
    with RedisServer(tmp_path / "bare", "--maxmemory-policy", "allkeys-lru") as server:
        tenant = new_tenant({"url": server.url})
        tenant.add_pool()
        assert "allkeys-lru" in tenant.says("NamespaceNotGranted")
        risks = {"EvictionPolicy", "NoPersistence", "DefaultUserOpen", "UsersNotPersisted"}
        assert until(tenant.warnings).keys() == {*risks, "NamespaceRefused"}
        server.client.config_set("maxmemory-policy", "noeviction")
        until(lambda: "default user" in tenant.says("NamespaceNotGranted"))
        tenant.edit_broker(redis=redis_of(server))
        tenant.says("Idle")
        assert tenant.broker()["status"]["version"].startswith("redis 8.")
        with server.away():
            pass
        until(lambda: works(tenant.secret()["url"]))


def test_what_was_deleted_while_the_operator_was_down_is_gone_and_swept(
    tenant, operator, server, kube
):
    tenant.add_pool()
    tenant.says("Idle")
    user = tenant.secret()["username"]
    with operator.stopped(), server.away():
        kube.delete("namespaces", None, tenant.name)
        until(lambda: kube.get("namespaces", None, tenant.name) is None, 90)
    until(lambda: user not in server.client.acl_users())


def test_a_database_of_its_own_and_no_password_anywhere(new_tenant, operator, server, kube, fleet):
    server.require_password()
    server.client.execute_command("ACL", "SETUSER", "admin", "on", ">hunter2", "~*", "&*", "+@all")
    login = home_secret(kube, f"admin-{server.port}", username="admin", password="wrong\n")
    tenant = new_tenant({"url": server.url, "credentialsSecretRef": login}, database=None)
    tenant.add_pool(steps=["echo"])
    assert "refused user admin" in tenant.says("BrokerAuthFailed")

    kube.patch("secrets", HOME, login["name"], {"stringData": {"password": "hunter2\n"}})
    tenant.says("Idle")
    secrets = tenant.secret(), until(lambda: tenant.secret("durable-engine"))
    fleet(secrets[0]["url"], tenant, "echo")
    with Engine(secrets[1]["url"], "echo", 3, namespace=tenant.name) as engine:
        assert engine.outputs() == [{"n": n} for n in range(3)]

    assert server.client.info("keyspace").keys() == {"db15"}
    shown = [tenant.pool(), tenant.broker(), tenant.deployment(), kube.items("events")]
    shown = json.dumps(shown) + operator.log + operator.get("/metrics")
    assert not [p for p in ("hunter2", *(each["password"] for each in secrets)) if p in shown]


def test_a_managed_redis_that_refuses_acl_names_the_way_out(new_tenant, operator, server, kube):
    limited = ("on", ">x", "~*", "&*", "+@all", "-acl", "-config")
    server.client.execute_command("ACL", "SETUSER", "managed", *limited)
    login = home_secret(kube, f"managed-{server.port}", username="managed", password="x")
    tenant = new_tenant({"url": server.url, "credentialsSecretRef": login})
    tenant.add_pool()
    assert "isolation to External" in tenant.says("BrokerAuthFailed")
    until(lambda: "ConfigRefused" in tenant.warnings())

    theirs = home_secret(kube, f"worker-{server.port}", username="theirs", password="p@ss/word")
    grant = {"name": tenant.name, "allowFrom": [tenant.name], "workerCredentialsSecretRef": theirs}
    tenant.edit_broker(isolation="External", namespaces=[grant])
    tenant.says("Idle")
    until(lambda: "theirs:p%40ss%2Fword@" in tenant.secret()["url"])
    assert "made elsewhere" in tenant.plugin("rotate", "pool").stderr


def test_a_cluster_is_refused_and_a_hanging_broker_delays_no_other(tenant, new_tenant, tmp_path):
    with (
        RedisServer(tmp_path / "cluster", "--cluster-enabled", "yes") as cluster,
        RedisServer(tmp_path / "hanging") as hanging,
        hanging.frozen(),
    ):
        clustered, stuck = new_tenant({"url": cluster.url}), new_tenant({"url": hanging.url})
        for each in (stuck, tenant):
            each.add_pool()
        tenant.bus.dispatch("work")
        until(tenant.replicas)
        assert "gave no answer" in stuck.says("BrokerUnreachable")
        assert "Redis Cluster" in condition(clustered.broker())["message"]


def test_the_ca_bundle_reaches_the_pods_and_the_printed_configuration_works(
    new_tenant, operator, kube, tmp_path, fleet
):
    authority = trustme.CA()
    bundle = (
        f"# Société\n{trustme.CA().cert_pem.bytes().decode()}{authority.cert_pem.bytes().decode()}"
    )
    with RedisServer(tmp_path / "tls", tls=authority) as server:
        ca = home_secret(kube, f"ca-{server.port}", **{"ca.crt": bundle})
        url = f"rediss://127.0.0.1:{server.tls_port}"
        tenant = new_tenant(redis_of(server, url=url, caSecretRef=ca))
        tenant.add_pool(steps=["echo"])
        tenant.says("Idle")
        volumes = tenant.deployment()["spec"]["template"]["spec"]["volumes"]
        assert volumes[-1]["secret"]["items"] == [{"key": "ca.crt", "path": "ca.crt"}]
        (file := tmp_path / "ca.crt").write_text(tenant.secret()["ca.crt"])
        fleet(tenant.secret()["url"], tenant, "echo", redis_ca_file=file)

        options = {"namespace": tenant.name, "connection": tenant.printed_connection()}
        with Engine("redis://unused", "echo", **options) as engine:
            assert engine.outputs() == [{"n": 0}]


@pytest.mark.parametrize("password", [None, PASSWORD])
def test_a_sentinel_failover_under_load_loses_no_step(
    new_tenant, operator, tmp_path, journal, fleet, password
):
    with replicated(tmp_path, password) as (primary, replica, sentinels):
        spec = {"sentinel": {"addresses": sentinels, "masterName": "main"}}
        for address in sentinels:
            with redis.Redis.from_url(f"redis://{address}", password=password) as sentinel:
                sentinel.execute_command("SENTINEL", "SET", "main", "auth-pass", PASSWORD)
        replica.require_password()
        spec["credentialsSecretRef"] = redis_of(primary)["credentialsSecretRef"]
        tenant = new_tenant(spec, database=None)
        tenant.add_pool(steps=["nap"])
        tenant.says("Idle")
        until(lambda: tenant.secret()["username"] in replica.client.acl_users())
        fleet(tenant.secret()["url"], tenant, "nap", concurrency=16)

        options = {"namespace": tenant.name, "connection": tenant.printed_connection()}
        with Engine("redis://unused", "nap", 200, pace_ms=20, **options) as engine:
            until(lambda: journal.starts() > 50)
            primary.stop()
            completed = sum(run["status"] == "completed" for run in engine.runs())

        starts = Counter(entry["key"] for entry in journal.entries("start"))
        print(f"failover: {200 - completed} lost, {starts.total() - len(starts)} repeated")
        assert completed == 200
        until(lambda: tenant.status().get("waiting") == 0)


def test_an_engine_secret_of_someone_elses_is_left_alone(tenant, kube):
    kube.create("secrets", manifest("Secret", "mine", tenant.name, stringData={"a": "1"}))
    grant = {"name": tenant.name, "engineSecret": {"namespace": tenant.name, "name": "mine"}}
    tenant.edit_broker(namespaces=[grant])
    until(lambda: "EngineSecretNotMade" in tenant.warnings())
    assert tenant.secret("mine") == {"a": "1"}


def test_a_deleted_broker_leaves_running_pools_as_they_are(tenant, kube):
    tenant.add_pool(scaling={"minReplicas": 1})
    until(tenant.replicas)
    url = tenant.secret()["url"]
    until(lambda: works(url))
    kube.delete(BROKERS, None, tenant.name)
    tenant.says("BrokerNotFound")
    throughout(1, lambda: tenant.replicas() == 1 and works(url))
    kube.delete(POOLS, tenant.name, "pool")


def test_a_quota_is_checked_by_the_api_server_and_shown_by_the_plugin(new_tenant, operator, server):
    tenant = new_tenant(database=None)
    (grant,) = tenant.broker()["spec"]["namespaces"]
    for wrong, cause in (
        (grant | {"maxMemory": "512MB"}, "such as 256Mi"),
        ({"name": "a", "maxMemory": "1Gi"}, "needs an engineSecret"),
    ):
        patch = json.dumps({"spec": {"namespaces": [wrong]}})
        edit = ("patch", "dbr", tenant.name, "--type=merge", "--patch", patch)
        assert cause in kubectl(*edit, check=False).stderr
    tenant.edit_broker(namespaces=[grant | {"maxMemory": "1Mi"}])
    tenant.add_pool()
    tenant.says("Idle")

    BullBus(server.in_database(15), tenant.bus.prefix).dispatch("work", "x" * 2**21)

    assert "its maxMemory of 1Mi" in tenant.says("OverQuota", kind="OverQuota")
    assert re.search(
        rf"{tenant.name} +15 +2\S*Mi +1Mi +over quota", tenant.plugin("status", "pool").stdout
    )
    assert re.search("problem +pool +OverQuota", tenant.plugin("doctor", "pool").stdout)
    server.client.config_set("maxmemory", 1)
    until(lambda: condition(tenant.broker())["reason"] == "WritesRefused")


@pytest.mark.long
def test_a_remade_namespace_starts_empty_and_purge_frees_both_databases(tenant, server, kube):
    name, selector = f"{tenant.name}-pr", {"matchLabels": {"by": tenant.name}}
    tenant.edit_broker(selfService={"namespaceSelector": selector})

    def make():
        kube.create("namespaces", manifest("Namespace", name, labels=selector["matchLabels"]))
        database = int(until(lambda: kube.secret(name, "durable-engine"))["db"])
        BullBus(server.in_database(database), f"durable-{name}").dispatch("work")
        return database

    def delete():
        kube.delete("namespaces", None, name)
        until(lambda: kube.get("namespaces", None, name) is None, 90)

    assert make() == 15
    delete()
    assert make() == 14
    purge = ("purge", name, "--broker", tenant.name, "--yes")
    assert "Removed" in tenant.plugin(*purge, "--database=15").stdout
    assert server.client.info("keyspace").keys() == {"db14"}
    (queue,) = until(lambda: tenant.broker()["status"].get("unservedQueues"), 120)
    assert (queue["namespace"], queue["name"]) == (name, "work")
    delete()
    assert "Removed" in tenant.plugin(*purge).stdout
    assert server.client.info("keyspace") == {}
