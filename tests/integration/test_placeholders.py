"""What stands in for a workflow's workers while its pool is at zero."""

import json

import pytest

from durable_operator.model.objects import Pod
from durable_operator.pools.observation import watch, with_descriptor_of
from tests.integration.test_redis_store import POOL, running, soon
from tests.support.bus import BullBus
from tests.support.objects import admit, body

ACCESS = admit({"steps": ["sdk.double"], "workflows": ["pyflow", "slowflow"]}).access
AT_ZERO = watch(ACCESS, [], 0, 0, resting=True)
WITH_A_POD = with_descriptor_of([Pod.of(body("pod", "shop"))], AT_ZERO, ACCESS)


@pytest.fixture
def bus(server):
    return BullBus(server.client)


def versions(bus, workflow="pyflow"):
    descriptor = bus.descriptor(workflow, "durable-operator") or {"registrations": []}
    return [(each["name"], each["version"]) for each in descriptor["registrations"]]


async def test_the_last_real_descriptor_outlasts_its_pod_its_leader_and_its_data(
    server, bus, launch
):
    options = {"workflows": "pyflow,slowflow", "app": "tests.apps.sdk:worker"}
    worker = launch("sdk.double", instance_id="py-pod", **options)
    real = await soon(lambda: bus.descriptor("pyflow", "py-pod"))
    async with running(server.url) as store:
        store.watch(POOL, WITH_A_POD)
        assert await soon(lambda: versions(bus)) == [("pyflow", "2")]
    worker.signal()
    assert worker.exit_code() == 0
    copy = bus.descriptor("pyflow", "durable-operator")
    assert (copy["instanceId"], copy["workflows"]) == ("durable-operator", ["pyflow"])
    assert (copy["protocol"], copy["capabilities"]) == (real["protocol"], real["capabilities"])

    server.client.delete(AT_ZERO.placeholders[0].heartbeat_key)
    async with running(server.url) as store:
        store.watch(POOL, AT_ZERO)
        await soon(lambda: bus.heartbeats("pyflow"))
        server.client.flushall()
        with server.away():
            pass
        assert await soon(lambda: versions(bus)) == [("pyflow", "2")]

        registry = "durable-workers:instances"
        entry = json.loads(
            await soon(lambda: server.client.hget(registry, "durable-operator#pyflow"))
        )
        (listed,) = entry["descriptors"]
        assert (json.loads(listed["value"]), listed["tokens"]) == (copy, ["pyflow"])
        assert entry["heartbeats"][0]["tokens"] == ["pyflow"]

        store.watch(POOL, None)
        await soon(
            lambda: not (server.client.keys("*durable-operator") or server.client.hlen(registry))
        )


def described(version):
    return {"workflows": ["pyflow"], "registrations": [{"name": "pyflow", "version": version}]}


@pytest.mark.parametrize(
    "junk",
    ["{", "[]", '{"workflows": 5, "registrations": [5]}', "[" * 10**5, "x" * 2**20],
    ids=lambda junk: junk[:16],
)
async def test_a_new_pods_descriptor_replaces_the_last_unless_it_cannot_be_read(server, bus, junk):
    async with running(server.url) as store:
        for pod, value, expected in (
            ("old", json.dumps(described("1")), "1"),
            ("odd", junk, "1"),
            ("new", json.dumps(described("2")), "2"),
        ):
            wanted = with_descriptor_of([Pod.of(body(pod, "shop"))], AT_ZERO, ACCESS)
            server.client.set(wanted.descriptor_key, value)
            server.client.delete(AT_ZERO.placeholders[0].descriptor_key)
            store.watch(POOL, wanted)
            await soon(lambda e=expected: versions(bus) == [("pyflow", e)])
        assert (await soon(lambda: store.health)).problem is None
