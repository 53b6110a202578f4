"""A worker follows what the operator writes for its pool."""

import json

from durable_operator.pools.observation import Direction, Watch
from durable_pools.queues.layouts import layout_of
from durable_pools.queues.readings import LimitQuery, Query
from durable_pools.wire.directives import Directives
from durable_pools.wire.limits import LimitOverride
from durable_pools.wire.names import Address
from durable_pools.wire.status import read_heartbeat
from tests.integration.test_redis_store import POOL, running, soon
from tests.support.sites import on_adonis, on_one_store, on_redis
from tests.support.waiting import until


def direct(site, names, document):
    site.put_directives(names, json.dumps(document))


def limits_obeyed(bus, group):
    heartbeats = [read_heartbeat(json.dumps(each).encode()) for each in bus.heartbeats(group)]
    assert all("limits" in each.features for each in heartbeats)
    return [(limit.name, limit.rate) for each in heartbeats for limit in each.limits]


@on_adonis
def test_a_worker_keeps_to_the_last_directives_that_it_could_read(launch, bus, site):
    names, entry = ["hold", "echo"], {"name": "api", "steps": ["hold"], "rate": "5/s"}
    direct(site, names, {"limits": [entry], "ofALaterRelease": 1})
    worker = launch("hold,echo")
    until(lambda: limits_obeyed(bus, "hold") == [("api", "5/s")])
    assert limits_obeyed(bus, "echo") == []

    direct(site, names, {"limits": [entry | {"rate": "fast"}]})
    until(lambda: "ignoring the pool's directives" in worker.log)
    assert "as in 20/s" in worker.log
    assert limits_obeyed(bus, "hold") == [("api", "5/s")]

    direct(site, names, {})
    until(lambda: limits_obeyed(bus, "hold") == [])


@on_redis
async def test_the_operator_passes_on_a_limit_and_reads_its_use(launch, server, bus):
    layout, limit = (
        layout_of(Address(bus.transport)),
        LimitOverride("api", steps=("hold",), rate="2/h"),
    )
    key = layout.directives_key(["hold"])
    watch = Watch(
        database=0,
        queries=(Query(bus.queue("hold")),),
        limits=(LimitQuery(layout.limit_scope, limit),),
    )

    def use():
        seen = store.observation(POOL)
        return seen and [(x.running, x.used, bool(x.holding_back)) for x in seen.limits.values()]

    async with running(server.url, transport=bus.transport) as store:
        store.watch(POOL, watch)
        store.direct(
            POOL,
            Direction(database=0, keys=frozenset([key]), directives=Directives(limits=(limit,))),
        )
        await soon(lambda: bus.redis.exists(key))
        launch("hold", concurrency=4)
        for _ in range(3):
            bus.dispatch("hold")
        await soon(lambda: use() == [(2, 2, True)])


async def test_directives_are_restored_replaced_and_left_to_expire(server):
    def document(key="key"):
        return server.client.hget(key, "json"), server.client.ttl(key) > 0

    limited = Directives(limits=(LimitOverride("api", concurrency=1),))
    text = limited.to_wire().decode()
    async with running(server.url) as store:
        store.direct(POOL, Direction(database=0, keys=frozenset(["key"]), directives=limited))
        await soon(lambda: document() == (text, False))
        server.client.flushall()
        with server.away():
            pass
        await soon(lambda: document() == (text, False))
        store.direct(POOL, None)
        await soon(lambda: document() == (text, True))

    async with running(server.url) as store:
        store.direct(
            POOL,
            Direction(
                database=0, keys=frozenset(["key", "never-written"]), directives=Directives()
            ),
        )
        await soon(lambda: document() == ("{}", True))
        assert not server.client.exists("never-written")


@on_one_store
def test_a_worker_names_its_inputs_fields_and_leaves_a_job_with_one_that_it_has_dropped(
    launch, bus, site
):
    def heartbeat():
        (latest,) = bus.heartbeats("trees-grow") or [{}]
        return read_heartbeat(json.dumps(latest).encode())

    direct(site, ["trees:grow"], {"droppedFields": {"trees:grow": ["height"]}})
    launch("trees:grow", app="tests.apps.typed:worker")
    assert bus.result(bus.dispatch("trees:grow", {}))["status"] == "failed"
    ((error, _),) = until(lambda: (counters := heartbeat().counters) and counters.errors)
    assert (error, heartbeat().input_fields) == (
        "InvalidInput at input.name",
        ("children.*.children", "children.*.name", "name"),
    )

    run = bus.dispatch("trees:grow", {"height": 1})
    until(lambda: dict(heartbeat().counters.dropped_fields).get("height", 0) > 1)
    assert bus.result_count() == 1
    direct(site, ["trees:grow"], {})
    assert bus.result(run)["status"] == "failed"
