"""Real pods and the operator on PostgreSQL, over TLS, with the real adapter as the engine."""

from contextlib import closing
from itertools import count

import pytest
import trustme

from tests import rollouts
from tests.cluster import stages
from tests.e2e.postgres_tenant import PostgresTenant, address_for_pods
from tests.support import chart, node
from tests.support.postgres_server import PostgresServer
from tests.support.waiting import until


@pytest.fixture
def tenant(kube, installed):
    authority, (host, listen) = trustme.CA(), address_for_pods(kube)
    with (
        PostgresServer(authority, host, listen_addresses=listen) as server,
        closing(server.new_database()) as database,
        closing(PostgresTenant(kube, database, chart.NAMESPACE, authority)) as tenant,
    ):
        worker = {"image": stages.TESTS, "env": [{"name": "BOOK", "value": tenant.name}]}
        tenant.defaults = {"steps": ["work"], "worker": worker}
        tenant.defaults["scaling"] = {"targetWait": "2s", "idleTimeout": "3s", "maxReplicas": 2}
        yield tenant


def test_a_pool_goes_from_zero_and_back_within_its_limit(tenant, installed):
    tenant.add_pool(concurrency=4, limits=[{"name": "api", "steps": ["work"], "rate": "10/s"}])
    tenant.says("Idle")
    assert tenant.pods() == {}

    with node.Adapter(tenant.bus.sql.admin_url) as adapter:
        for n in range(40):
            adapter.dispatch(tenant.bus.queue(f"work@{tenant.name}"), "work", {"n": n}, f"run-{n}")
        results = [adapter.take(tenant.bus.shared("results"), 90) for _ in range(40)]

    assert sorted(result["output"]["n"] for result in results) == list(range(40))
    times = sorted(map(float, installed.lrange(f"{tenant.name}:times", 0, -1)))
    assert len(times) == 40
    assert min(later - earlier for earlier, later in zip(times, times[10:], strict=False)) >= 1
    until(lambda: not tenant.pods(), 90, every=0.2)
    tenant.says("Idle")
    assert (tenant.bus.result_count(), tenant.bus.heartbeats()) == (0, [])


def test_a_bad_release_is_rolled_back_and_fails_no_step(tenant):
    rollout = {"strategy": "Guarded", "retryOnStable": True, "share": "50%"}
    tenant.add_pool(concurrency=8, scaling={"minReplicas": 1, "maxReplicas": 1}, rollout=rollout)
    tenant.says("Serving")
    numbers = count()

    def is_rolled_back():
        tenant.bus.dispatch("work", {"n": next(numbers)})
        return tenant.status()["rollout"]["phase"] == "RolledBack"

    rollouts.release(tenant, "throws")
    until(is_rolled_back, 120, every=0.05)

    sent = next(numbers)
    until(lambda: tenant.bus.result_count() >= sent, 60)
    assert tenant.status()["rollout"]["reason"] == "StepsFailing"
    assert sorted(each.get("output", {}).get("n") for each in tenant.bus.results()) == [
        *range(sent)
    ]
