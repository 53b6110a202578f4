"""`kubectl durable` says when no operator is keeping a pool's status up to date."""

import json
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from typer.testing import CliRunner

from durable_operator.cluster.lease import Leadership
from durable_operator.plugin import cli, kubectl
from durable_operator.plugin.errors import Refusal
from tests.support.objects import body

pytestmark = pytest.mark.usefixtures("no_waiting")

LONG_AGO = "2020-01-02T03:04:05.000000Z"
READY = {"type": "Ready", "status": "True", "reason": "Idle", "message": "At rest."}
POOL = {
    "metadata": {"namespace": "shop", "name": "pool", "generation": 1},
    "spec": {"broker": "default", "namespace": "default", "scaling": {"targetWait": "10s"}},
    "status": {
        "observedGeneration": 1,
        "reason": "Idle",
        "conditions": [READY],
        "rollout": {
            "phase": "Complete",
            "reason": "Passed",
            "revision": "a",
            "message": "It is serving.",
        },
        "revision": "a",
        "servedReleases": [{"revision": "a"}],
    },
}
BROKER = body("default", spec={"redis": {"url": "redis://r"}}, status={"operatorNamespace": "home"})
BROKER["metadata"]["generation"] = 1
BINDING = {
    "subjects": [{"kind": "ServiceAccount", "name": "durable-operator", "namespace": "home"}]
}
COMMANDS = [("status",), ("status", "pool"), ("doctor", "pool"), ("rollout", "status", "pool")]


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)


@pytest.fixture
def run(monkeypatch):
    """Runs the plugin on a kubectl that has only these objects, and refuses everything else."""

    def invoke(command, lease, rights=("broker", "binding", "lease")):
        def answer(*words):
            if kubectl.POOLS in words:
                return json.dumps(POOL if "pool" in words else {"items": [POOL]})
            if kubectl.BROKERS in words and "broker" in rights:
                return json.dumps(BROKER)
            if "clusterrolebindings" in words and "binding" in rights:
                return json.dumps(BINDING)
            if "leases" in words and "--namespace=home" in words and "lease" in rights:
                return json.dumps({"spec": spec}) if (spec := lease()) is not None else ""
            raise Refusal("forbidden")

        monkeypatch.setattr(kubectl, "_run", answer)
        return CliRunner().invoke(cli.app, command, catch_exceptions=False)

    return invoke


def held(at):
    return {"holderIdentity": "operator_1", "leaseDurationSeconds": 15, "renewTime": at}


def ago(seconds):
    return (datetime.now(UTC) - timedelta(seconds=seconds)).isoformat()


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("rights", [("broker", "lease"), ("binding", "lease")])
def test_each_command_says_since_when_the_status_is_stale(run, command, rights):
    said = run(command, lambda: held(LONG_AGO), rights).output
    assert "stale since 2020-01-02T03:04:05Z" in said


@pytest.mark.parametrize("lease", [None, {}, held(ago(25)), held(ago(-3600))])
def test_a_lease_that_nobody_renews_is_stale_whatever_the_users_clock_says(run, lease):
    printed = json.loads(run(("status", "pool", "-o", "json"), lambda: lease).stdout)
    assert "No operator is leading" in printed["stale"]["message"]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("clock_error", [0, 3600, -3600])
def test_a_lease_that_is_renewed_is_not_stale_whatever_the_users_clock_says(
    run, command, clock_error
):
    renewals = count()
    said = run(command, lambda: held(ago(clock_error - next(renewals)))).output
    assert "stale" not in said


def test_a_user_who_may_not_read_the_lease_gets_the_status_and_a_caveat(run):
    done = run(("status", "pool", "-o", "json"), None, rights=())
    assert json.loads(done.stdout)["reason"] == "Idle"
    assert "cannot tell whether" in done.stderr


class LeaseApi:
    lease = None

    async def get(self, *_):
        return self.lease

    async def replace(self, _, lease):
        self.lease = lease


async def test_an_operator_that_stops_leaves_the_time_in_its_lease(run):
    api = LeaseApi()
    api.lease = {"spec": held(LONG_AGO)}
    await Leadership(api, "home", "operator_1").resign()

    printed = json.loads(run(("status", "pool", "-o", "json"), lambda: api.lease["spec"]).stdout)
    assert printed["stale"]["since"] > ago(60)
