"""Two operators, and an API server that misbehaves."""

import signal

import pytest

from tests.e2e.tenant import NO_SPARE, POOLS, ROLLING
from tests.support.api_proxy import ApiProxy
from tests.support.operator import OperatorProcess
from tests.support.waiting import throughout, until


@pytest.fixture
def proxy(kube, tmp_path):
    with ApiProxy(kube.root, tmp_path) as proxy:
        yield proxy


@pytest.fixture
def leader(proxy, tmp_path):
    with OperatorProcess(tmp_path, proxy.kubeconfig) as operator:
        until(lambda: operator.is_leader)
        yield operator


@pytest.fixture
def tenant(new_tenant, leader):
    tenant = new_tenant()
    tenant.defaults["scaling"] = NO_SPARE
    tenant.add_pool()
    tenant.says("Idle")
    return tenant


def test_the_standby_takes_over_and_a_thawed_leader_writes_nothing(tenant, leader, proxy, tmp_path):
    with OperatorProcess(tmp_path) as standby:
        throughout(1, lambda: not standby.is_leader)
        leader.process.send_signal(signal.SIGSTOP)
        tenant.bus.dispatch("work")
        until(tenant.replicas, 60)

        proxy.writes.clear()
        leader.process.send_signal(signal.SIGCONT)
        tenant.bus.dispatch("work")
        until(lambda: tenant.replicas() == 2 and "standing by" in leader.log)
        throughout(2, lambda: not proxy.writes)

    until(lambda: leader.is_leader, 10)  # sooner than a Lease runs out, so it was released
    tenant.bus.dispatch("work")
    until(lambda: tenant.replicas() == 3)


def test_it_outlasts_a_410_gap_a_silent_watch_429s_and_an_outage(
    tenant, leader, proxy, kube, server
):
    user = tenant.secret()["username"]
    proxy.epoch += 1
    kube.delete(POOLS, tenant.name, "pool")
    throughout(1, lambda: user in server.client.acl_users())
    proxy.expired = proxy.epoch
    tenant.add_pool("second", rollout=ROLLING)
    until(lambda: user not in server.client.acl_users(), 60)
    tenant.says("Idle", "second")

    for replicas, mode in enumerate(("throttling", "down"), 1):
        proxy.mode, proxy.refusals = mode, 0
        tenant.bus.dispatch("work")
        until(lambda: proxy.refusals >= 5)
        proxy.mode = "normal"
        until(lambda: tenant.replicas("second") == replicas)  # noqa: B023
    until(lambda: len(tenant.events("ScaledUp")) == 2)

    tenant.edit_pool("second", concurrency=1)
    tenant.says("Starting", "second")  # so the watches are back
    throughout(4, lambda: tenant.replicas("second") == 2)  # and the listings that follow are over
    proxy.epoch += 1
    tenant.add_pool("third", steps=["other"])
    throughout(0.5, lambda: "conditions" not in tenant.status("third"))
    tenant.says("Idle", "third")
    assert leader.get("/healthz").startswith("last tick")
    assert leader.process.poll() is None


def test_it_goes_on_when_its_exec_plugins_token_expires(tenant, leader, proxy):
    for number in range(2):
        proxy.expire_token()
        proxy.epoch = proxy.expired = proxy.epoch + 1  # so that the watches must log in again too
        tenant.add_pool(f"p{number}", steps=[f"p{number}"])
        tenant.says("Idle", f"p{number}")
    assert leader.process.poll() is None
