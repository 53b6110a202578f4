"""An upgrade from 0.1.1, in the middle of everything that it stores and 0.1.0 does not.

Each feature has a tenant of its own. They share one upgrade and go through it side by side, since
an upgrade takes most of a minute and a cluster has only one operator.
"""

from contextlib import closing

import pytest

from tests import rollouts
from tests.cluster import stages
from tests.e2e.postgres_tenant import PostgresTenant, address_for_pods
from tests.e2e.upgrade.installation import installed, stored
from tests.support import chart, release
from tests.support.kube import apply, condition, manifest
from tests.support.postgres_server import PostgresServer
from tests.support.waiting import throughout, until

ONE_POD = {"minReplicas": 1, "maxReplicas": 1}
FAIR_APP = """
from pod_steps import work, worker
worker.step("fair", fair_by="tenant")(work)
"""


class Limits:
    """Three of five jobs have used up a rate, and one of them still holds its permit."""

    def __init__(self, old):
        self.tenant = old.team("limited")
        self.limit = {"name": "api", "steps": ["work"], "concurrency": 2, "rate": "3/h"}
        self.tenant.add_pool(concurrency=4, limits=[self.limit], scaling=ONE_POD)

    def begin(self):
        self.bus = self.tenant.bus()
        for n in range(5):
            self.bus.dispatch("work", {"n": n, "hold": n == 0})

    def is_under_way(self):
        status = self.tenant.status()
        in_use = [self.limit | {"running": 1, "used": 3}]
        return (status.get("limits"), status.get("waiting")) == (in_use, 2)

    def check(self):
        assert self.is_under_way()
        self.tenant.edit_pool(worker={"image": stages.TESTS})

    def finish(self):
        team = self.tenant
        team.says("Serving")
        throughout(2, lambda: len(team.starts()) == 3)  # the new worker sees the old one's starts
        team.edit_pool(limits=[self.limit | {"rate": "5/h"}])
        team.release()
        until(lambda: self.bus.result_count() == 5, 60)
        assert sorted(each["output"]["n"] for each in self.bus.results()) == [*range(5)]
        assert len(team.starts()) == 5


class FairBacklog:
    """The old worker has put two keys' jobs in rounds, and its one slot is held by the first."""

    def __init__(self, old):
        self.tenant = team = old.team("fair")
        apply(manifest("ConfigMap", "app", team.name, data={"fair_app.py": FAIR_APP}))
        mount = {"name": "app", "mountPath": "/app/fair_app.py", "subPath": "fair_app.py"}
        pod = {
            "containers": [{"name": "worker", "volumeMounts": [mount]}],
            "volumes": [{"name": "app", "configMap": {"name": "app"}}],
        }
        team.add_pool(
            steps=["fair"],
            concurrency=1,
            worker={"app": "fair_app:worker"},
            podTemplate={"spec": pod},
            scaling=ONE_POD,
            suspend=True,
        )

    def begin(self):
        self.bus = self.tenant.bus()
        for tenant, jobs in (("a", 20), ("b", 3)):
            for n in range(jobs):
                task = {"n": n, "tenant": tenant, "hold": (tenant, n) == ("a", 0)}
                self.bus.dispatch("fair", task, runId=f"{tenant}{n}")
        self.tenant.edit_pool(suspend=False)

    def is_under_way(self):
        status = self.tenant.status()
        counts = status.get("waiting"), status.get("active"), len(self.tenant.starts())
        return counts == (22, 1, 1)

    def check(self):
        assert self.is_under_way()
        self.tenant.edit_pool(worker={"image": stages.TESTS})

    def finish(self):
        until(lambda: self.bus.result_count() == 22, 90)
        self.tenant.release()
        until(lambda: self.bus.result_count() == 23)
        runs = [step_id.partition(":")[0] for step_id, _pod in self.tenant.starts()]
        rounds = [{*runs[n : n + 2]} for n in (0, 2, 4)]  # the keys have no order within a round
        assert rounds == [{"a0", "b0"}, {"a1", "b1"}, {"a2", "b2"}]
        assert runs[6:] == [f"a{n}" for n in range(3, 20)]


class RolloutAndAutoscaler:
    """The real engine keeps a pool busy. It has chosen a rule, and a candidate is being judged."""

    def __init__(self, old):
        self.tenant = old.team("guarded")
        times = {"minJudgingTime": "1h", "maxJudgingTime": "1h"}
        rollout = {"strategy": "Guarded", "share": "50%", **times}
        self.tenant.add_pool(concurrency=4, scaling=ONE_POD, rollout=rollout)

    def begin(self):
        self.engine = self.tenant.engine(2000, options={"pace_ms": 200, "wait": 450})
        rollouts.release(self.tenant, "none")

    def is_under_way(self):
        self.before = status = self.tenant.status()
        has_rule = "did best of" in status.get("autoscaler", {}).get("why", "")
        evidence = status["rollout"].get("evidence")
        return has_rule and evidence and evidence[0]["candidate"]["steps"] >= 20

    def check(self):
        """A leader that had started afresh would have counted for only a few seconds by now."""
        team, before, after = self.tenant, self.before["rollout"], self.tenant.status()["rollout"]
        assert (after["phase"], after["revision"]) == ("Judging", before["revision"])
        assert after["judgedSeconds"] >= before["judgedSeconds"]
        for side in ("candidate", "stable"):
            assert after["evidence"][0][side]["steps"] >= before["evidence"][0][side]["steps"]

        before, after = self.before["autoscaler"], team.status()["autoscaler"]
        assert after["asOf"] > before["asOf"]
        assert "did best of" in after["why"]
        assert after["lastDay"]["steps"] >= before["lastDay"]["steps"]
        assert team.plugin("rollout", "promote", "pool").returncode == 0

    def finish(self):
        assert rollouts.ended(self.tenant, 90)["phase"] == "Complete"
        self.engine.start_no_more()
        outputs = self.engine.outputs()
        assert [each["n"] for each in outputs] == [*range(len(self.tenant.starts()))]


class Postgres:
    """On a PostgreSQL broker, one job is running and two wait behind it."""

    def __init__(self, old):
        host, listen = address_for_pods(old.kube)
        enter = old.stack.enter_context
        server = enter(PostgresServer(None, host, listen_addresses=listen))
        database = enter(closing(server.new_database()))
        self.tenant = tenant = enter(closing(PostgresTenant(old.kube, database, chart.NAMESPACE)))
        self.witness = old.witness
        worker = {"image": old.image, "env": [{"name": "BOOK", "value": tenant.name}]}
        tenant.add_pool(steps=["work"], concurrency=1, worker=worker, scaling=ONE_POD)

    def begin(self):
        for n in range(3):
            self.tenant.bus.dispatch("work", {"n": n, "hold": True})

    def is_under_way(self):
        status = self.tenant.status()
        return (status.get("waiting"), status.get("active")) == (2, 1)

    def check(self):
        assert self.is_under_way()
        assert condition(self.tenant.broker())["reason"] == "Connected"
        self.witness.set(f"{self.tenant.name}:released", 1)

    def finish(self):
        bus = self.tenant.bus
        until(lambda: bus.result_count() == 3, 60)
        assert sorted(each["output"]["n"] for each in bus.results()) == [0, 1, 2]
        assert self.witness.llen(f"{self.tenant.name}:starts") == 3


@pytest.fixture
def old(kube):
    with installed(kube, release.PREVIOUS) as installation:
        yield installation


@pytest.mark.timeout(500)
def test_all_that_is_stored_carries_on_and_no_pod_is_rolled(old):
    features = [kind(old) for kind in (RolloutAndAutoscaler, Limits, FairBacklog, Postgres)]
    tenants = [feature.tenant for feature in features]
    for feature in features:
        until(lambda f=feature: condition(f.tenant.pool()).get("status") == "True", 90, every=0.2)
        feature.begin()
    for feature in reversed(features):
        until(feature.is_under_way, 120, f"{type(feature).__name__} to be under way", every=0.5)
    before = list(map(stored, tenants))

    old.upgrade()

    # A status that describes this edit was written by the new operator. The edit changes no pod.
    for tenant in tenants:
        tenant.edit_pool(scaling={"detectSaturation": False})
    for tenant, reason in zip(tenants, ["Judging", *["Serving"] * 3], strict=True):
        tenant.says(reason)
    # The old default was stored in each pool that named no strategy, so none has become Guarded.
    strategies = [tenant.pool()["spec"]["rollout"]["strategy"] for tenant in tenants]
    assert strategies == ["Guarded", *["Rolling"] * 3]
    throughout(3, lambda: list(map(stored, tenants)) == before, every=0.3)
    for feature in features:
        feature.check()
    for feature in features:
        feature.finish()
