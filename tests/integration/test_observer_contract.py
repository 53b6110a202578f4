"""What every Observer and Presence must do, as queues/protocols.py describes it."""

import json
import time

import pytest

from durable_pools.queues.readings import Query
from durable_pools.wire.descriptor import describe
from durable_pools.wire.names import Address
from durable_pools.wire.payloads import dumps
from tests.integration.stores import claim
from tests.support.sites import in_memory_too, on_servers

pytestmark = in_memory_too


async def test_an_observer_counts_each_kind_of_job(store):
    for delay_ms in (0, 0, 0, 0, 0, 60_000, 3_600_000):
        store.bus.dispatch("a", delay_ms=delay_ms)
    jobs = await claim(store.queue(), 3)
    store.bus.expire_lease("a", jobs[0].id)

    busy, idle = await store.observer().read([Query(store.a, ahead_ms=120_000), Query(store.b)])

    assert (busy.waiting, busy.active, busy.delayed, busy.upcoming) == (2, 3, 2, 1)
    assert busy.orphaned == 1
    assert [(holder.instance, count) for holder, count in busy.holders.items()] == [("py-1", 2)]
    assert busy.oldest_ms == pytest.approx(time.time() * 1000, abs=60_000)
    assert (idle.depth, idle.error) == (0, None)


@pytest.mark.parametrize("skew", [-3600, 3600])
async def test_an_observer_judges_leases_and_delays_by_the_stores_clock(store, skew, monkeypatch):
    for delay_ms in (0, 0, 60_000):
        store.bus.dispatch("a", delay_ms=delay_ms)
    jobs, real = await claim(store.queue(), 2), time.time_ns
    store.bus.expire_lease("a", jobs[0].id)
    monkeypatch.setattr(time, "time_ns", lambda: real() + skew * 10**9)

    (reading,) = await store.observer().read([Query(store.a, ahead_ms=120_000)])

    assert (reading.waiting, reading.delayed, reading.upcoming, reading.orphaned) == (0, 1, 1, 1)


async def test_an_observer_says_which_groups_have_a_waiting_or_a_delayed_job(store):
    groups = [tuple(map(store.layout.task_queue, names)) for names in ("a", "b", "c", "d", "ab")]
    observer = store.observer()
    assert await observer.have_jobs(groups) == [False] * 5

    store.bus.dispatch("a")
    await claim(store.queue())
    store.bus.dispatch("b")
    store.bus.dispatch("c", priority=1)
    store.bus.dispatch("d", delay_ms=60_000)

    assert await observer.have_jobs(groups) == [False, True, True, True, True]
    assert await observer.have_jobs(groups[1::-1]) == [True, False]


async def test_an_observer_reads_what_workers_wrote_up_to_a_size(store):
    small, large = b'{"ts":1}', b'{"ts":10}'
    await store.presence().advertise({"a": small, "b": large}, descriptor_of("ab"))
    keys = [store.layout.heartbeat_key(group, "py-1") for group in "abc"]

    values = await store.observer().values(keys * 200, max_bytes=len(small))

    assert values == [small, len(large), None] * 200


def descriptor_of(names, started_ms=1):
    return dumps(describe("py-1", "1", Address(), names, [], started_ms))


async def test_a_worker_is_advertised_until_it_withdraws(store):
    presence, heartbeats = store.presence(), {"a": b'{"ts":1}', "b": b'{"ts":2}'}

    def seen(group):
        return store.bus.heartbeats(group), store.bus.descriptor(group, "py-1")

    for descriptor in (descriptor_of("ab"), descriptor_of("ab"), descriptor_of("ab", 2)):
        await presence.advertise(heartbeats, descriptor)
        assert seen("b") == ([{"ts": 2}], json.loads(descriptor))
    store.site.lose_all_data()
    await presence.advertise(heartbeats, descriptor)
    await presence.advertise({"a": b'{"ts":3}'}, None)
    assert seen("a") == ([{"ts": 3}], json.loads(descriptor))

    await presence.withdraw(["a", "b"])
    assert seen("a") == seen("b") == ([], None)


@on_servers
async def test_an_idle_workers_traffic_is_in_proportion_to_its_names(store):
    proxy = store.proxy()

    async def bytes_a_round(count):
        names = [f"step-{number:04}" for number in range(count)]
        presence, heartbeats = store.presence(True, proxy.port), dict.fromkeys(names, b'{"ts":1}')
        await presence.advertise(heartbeats, descriptor_of(names))
        before = proxy.request_bytes
        await presence.advertise(heartbeats, descriptor_of(names))
        received = proxy.request_bytes - before
        assert names[-1] in store.bus.descriptor(names[-1], "py-1")["steps"]
        return received

    assert await bytes_a_round(2000) < 11 * await bytes_a_round(200)


async def test_beats_and_control_messages_arrive_in_order(store):
    presence, beats = store.presence(), store.bus.beats()
    await presence.control.open()
    await presence.beat([b'{"n":1}', b'{"n":2}'])
    await presence.broadcast([b"one", b"two"])
    assert [await presence.control.next() for _ in range(2)] == [b"one", b"two"]
    assert beats() == [{"n": 1}, {"n": 2}]
