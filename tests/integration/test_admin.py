"""The admin commands behind `kubectl durable doctor` and `purge`, on a real store."""

import json
from base64 import b64encode

import pytest

from durable_operator.admin import run_command
from durable_operator.cluster.client import BROKERS, POOLS
from durable_operator.plugin.doctor import unservable_work
from tests.support.objects import body
from tests.support.sites import on_one_store, on_redis
from tests.support.waiting import until

on_postgres = pytest.mark.stores("postgres")


class Cluster:
    """It has one broker, any pools that the test adds, and a Secret named after each role."""

    def __init__(self, site):
        grant = {"name": "default"}
        spec = {"transport": site.bus.transport, "namespaces": [grant, {"name": "other"}]}
        if site.store == "postgres":
            url = site.bus.admin_url.replace("admin@", "")
            spec["postgres"] = {"url": url, "credentialsSecretRef": {"name": "operator"}}
            grant["workerCredentialsSecretRef"] = {"name": "worker"}
        else:
            spec["redis"] = {"url": site.bus.admin_url}
        self.objects = {BROKERS: [body("shared", spec=spec)], POOLS: []}

    async def pages(self, resource):
        yield {"items": self.objects.get(resource, [])}

    async def get(self, _resource, key):
        login = {"username": key.name, "password": "secret"}
        return {"data": {name: b64encode(text.encode()).decode() for name, text in login.items()}}

    async def run(self, action, **more):
        request = {"action": action, "broker": "shared", "namespace": "default"} | more
        return await run_command(self, "home", request)


async def test_waiting_work_is_found_under_any_prefix(site, bus):
    elsewhere = bus.under("typo")
    for _ in range(2):
        elsewhere.dispatch("charge")

    answer = await Cluster(site).run("waiting")

    (queue,) = answer["queues"]
    assert (queue["queue"], queue["waiting"]) == (elsewhere.queue("charge"), 2)
    assert (queue["prefix"], queue["transport"], answer["complete"]) == (
        "typo",
        bus.transport,
        True,
    )


async def test_a_run_is_found_in_the_queues_that_its_pools_have_not_searched(site, bus):
    for step in ("charge", "chrage"):
        bus.dispatch(step, "private", runId="run")
    bus.under("durable-other").dispatch("refund", runId="run")

    found = await Cluster(site).run("find", run="run", skip=[site.layout.waiting_key("charge")])

    assert [(x["step"], x["place"]) for x in json.loads(found["answer"])["steps"]] == [
        ("chrage", 1)
    ]
    assert "private" not in found["answer"]


@on_redis
async def test_a_purge_removes_one_namespace_and_only_once_no_pool_uses_its_keys(site, bus):
    cluster, neighbour = Cluster(site), bus.under("durable-other")
    bus.dispatch("charge")
    neighbour.dispatch("charge")
    spec = {"broker": "another", "namespace": "default"}
    status = {"queues": [{"key": site.layout.waiting_key("charge")}]}
    cluster.objects[POOLS].append(body("pool", "shop", spec=spec, status=status))
    assert "pool shop/pool uses namespace default" in (await cluster.run("delete"))["error"]

    cluster.objects[POOLS].clear()
    counted = await cluster.run("count")
    assert bus.waiting("charge") == 1
    assert (await cluster.run("delete"))["counts"] == counted["counts"] != {}
    assert (bus.waiting("charge"), neighbour.waiting("charge")) == (0, 1)


@on_postgres
async def test_on_postgresql_the_workers_login_is_tried_and_nothing_is_purged(site, bus):
    cluster = Cluster(site)
    assert [verdict for verdict, _ in (await cluster.run("login"))["findings"]] == ["ok"]
    bus.sql("REVOKE DELETE ON {jobs} FROM worker")
    ((verdict, message),) = (await cluster.run("login"))["findings"]
    assert (verdict, "GRANT DELETE" in message) == ("problem", True)
    assert "only for Redis" in (await cluster.run("delete"))["error"]


async def findings(site, *names):
    scan = await Cluster(site).run("waiting")
    return [each.message for each in unservable_work(site.layout, list(names), scan)]


async def test_sealed_tasks_are_named_while_they_wait_and_after_they_have_failed(site, bus, launch):
    task = {"runId": "r", "seq": 0, "name": "echo", "stepId": "r:0", "sealed": "dm1.x"}
    bus.push("echo", json.dumps(task))
    bus.dispatch("plain", {"sealed": "dm1.x"})
    assert await findings(site, "plain") == []
    assert "seals the tasks of echo," in (await findings(site, "echo", "plain"))[0]

    launch("echo")
    until(lambda: any(each["status"]["queue"]["failed"] for each in bus.heartbeats()))
    assert "seals the tasks of echo," in (await findings(site, "echo"))[0]


@on_one_store
async def test_a_grouped_task_queue_is_named_for_its_own_prefix_and_partition(site, bus):
    for queue in ("durable-taskgroup@acme", "durable-other-taskgroup", "durable-taskgroup"):
        assert await findings(site, "echo") == []
        bus.push_to(f"bull:{queue}:", "{}")
    (message,) = await findings(site, "echo")
    assert "1 waiting at bull:durable-taskgroup:" in message
    assert "taskQueues: 'grouped'" in message
