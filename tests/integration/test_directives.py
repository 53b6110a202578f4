"""A worker follows what the operator writes for its pool."""

import json

import pytest

from durable_pools.queues.layouts import layout_of
from durable_pools.wire.names import Address
from durable_pools.wire.status import read_heartbeat
from tests.support.waiting import until


def direct(bus, names, document):
    key = layout_of(Address(bus.transport)).directives_key(names)
    bus.redis.hset(key, "json", document if isinstance(document, str) else json.dumps(document))
    return key


def limits_obeyed(bus, token):
    heartbeats = [read_heartbeat(json.dumps(each).encode()) for each in bus.heartbeats(token)]
    assert all("limits" in each.features for each in heartbeats)
    return [(limit.name, limit.rate) for each in heartbeats for limit in each.limits]


@pytest.mark.parametrize("bus", ["adonis-queue"], indirect=True)
def test_a_worker_keeps_to_the_last_directives_that_it_could_read(launch, bus):
    names, entry = ["hold", "echo"], {"name": "api", "steps": ["hold"], "rate": "5/s"}
    direct(bus, names, {"limits": [entry], "ofALaterRelease": 1})
    worker = launch("hold,echo")
    until(lambda: limits_obeyed(bus, "hold") == [("api", "5/s")])
    assert limits_obeyed(bus, "echo") == []

    direct(bus, names, {"limits": [entry | {"rate": "fast"}]})
    until(lambda: "ignoring the pool's directives" in worker.log)
    assert "as in 20/s" in worker.log
    assert limits_obeyed(bus, "hold") == [("api", "5/s")]

    direct(bus, names, {})
    until(lambda: limits_obeyed(bus, "hold") == [])
