"""The contract of Backlog, and what a worker and the operator do with it."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import replace
from unittest.mock import Mock

import pytest

from durable_operator.pools.backlog import backlog_watch
from durable_operator.pools.observation import watch
from durable_operator.stores.factory import make_store
from durable_operator.stores.store import StoreSettings
from durable_operator.stores.wanted_users import WantedUsers
from durable_pools.queues.backlog import WaitingBeats
from durable_pools.queues.jobs import Action, Settlement
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.settings import Settings
from durable_pools.wire.control import Ending
from tests.integration.stores import claim, settle
from tests.integration.test_redis_store import POOL, soon
from tests.support.bus import now_ms
from tests.support.objects import admit
from tests.support.sites import in_memory_too, on_one_store, on_redis
from tests.support.waiting import until

HOUR_MS = 3_600_000


def tasks(runs):
    return [json.dumps({"runId": r, "seq": 0, "name": "echo", "stepId": f"{r}:0"}) for r in runs]


def codes(bus, *runs):
    return [bus.result(run).get("error", {}).get("code") for run in runs]


def is_listening(site, **address):
    """A worker's first claim does not wait long for this. It tries its other channels beforehand,
    so only a listener on its own shows that it has them all.
    """
    return site.server.client.pubsub_numsub(site.layout_at(**address).control_channel)[0][1]


@in_memory_too
async def test_a_record_is_kept_only_for_a_queue_with_jobs_and_any_id_stays_whole(store, bus):
    backlog = store.presence().backlog
    bus.dispatch("a")
    at = now_ms()
    runs = ["\0", "\ud800", "é" * 600, "'; --", *map(str, range(10_001))]
    ended = dict.fromkeys(runs, Ending(at, True))

    await backlog.record([store.a, store.b], ended | {"retried": Ending(at, False)})
    await backlog.record([store.a], {"retried": None, "0": Ending(at - 1, False), "new": None})

    assert (await backlog.ended_runs(store.a), await backlog.ended_runs(store.b)) == (ended, {})


async def test_a_record_is_trimmed_to_the_age_of_the_oldest_job(store, bus, monkeypatch):
    backlog, at = store.presence().backlog, now_ms()
    bus.dispatch("a", priority=2)
    with monkeypatch.context() as patch:
        for module in ("bus", "postgres_bus"):
            patch.setattr(f"tests.support.{module}.now_ms", lambda: at - 50 * HOUR_MS)
        bus.dispatch("a", priority=1)
    bus.dispatch("a", priority=1)
    ages = {str(hours): Ending(at - hours * HOUR_MS, True) for hours in (51, 49, 1, 0)}
    await backlog.record([store.a], ages)

    await backlog.tidy([store.a, store.b])
    assert set(await backlog.ended_runs(store.a)) == {"49", "1", "0"}

    queue = store.queue()
    await settle(queue, *(Settlement(Action.COMPLETE, job) for job in await claim(queue, 3)))
    horizons = await backlog.tidy([store.a])
    assert set(await backlog.ended_runs(store.a)) == {"0"}
    assert at - HOUR_MS < horizons[store.a] < at


@in_memory_too
async def test_one_sender_beats_for_the_first_waiting_steps_and_for_no_others(store, bus):
    heard = bus.beats()
    bus.dispatch("a", runId="running")
    await claim(store.queue())
    bus.push("a", json.dumps({"taskId": "t", "runId": "turn", "workflow": "a", "history": []}))
    bus.dispatch("a", "x" * 100_000, runId='"large"')
    most = store.layout.max_waiting_beats
    bus.flood("b", tasks(map(str, range(most + 50))))
    await asyncio.sleep(0.55)  # a job that has only just been queued gets no beat

    groups = {store.a: "a", store.b: "b"}
    await asyncio.gather(
        *(WaitingBeats(store.layout, groups).send(store.presence().backlog, groups) for _ in "12")
    )

    beats = await asyncio.to_thread(until, lambda: len(found := heard()) > most and found)
    assert [(x["runId"], x["stepId"]) for x in beats if x["group"] == "a"] == [
        ('"large"', '"large":0')
    ]
    assert len(beats) == len({beat["stepId"] for beat in beats}) == most + 1


@on_one_store
async def test_a_failed_job_expires_with_no_worker(store, bus, server):
    bus.dispatch("a")
    await settle(queue := store.queue(), Settlement(Action.FAIL, *await claim(queue), reason="no"))
    assert 86_000 < server.client.ttl(f"{store.a}1") <= 86_400


def test_a_later_worker_starts_no_step_of_a_run_that_ended_before_it(launch, bus, journal):
    first = launch("hold")
    bus.dispatch("hold")
    until(lambda: journal.starts() and bus.listeners())
    runs = cancelled, failed, retried, _ = [bus.dispatch("hold") for _ in range(4)]
    bus.cancel(cancelled)
    bus.announce("run.failed", failed)
    bus.announce("run.failed", retried)
    bus.announce("run.started", retried)
    for number in range(10_001):
        bus.cancel(f"other-{number}")
    until(lambda: bus.recorded("hold") == 10_003)
    first.kill()

    journal.open()
    launch("hold")

    assert codes(bus, *runs) == ["cancelled", "run_failed", None, None]
    assert [journal.starts(run) for run in runs] == [0, 0, 1, 1]


@on_one_store
def test_a_failed_runs_running_step_goes_on_and_its_deferred_one_does_not(launch, bus, journal):
    launch("hold")
    launch("refused", app="tests.apps.flow:worker")
    bus.dispatch("hold", runId="run")
    bus.dispatch("refused", 600, runId="run", seq=1)
    until(lambda: journal.starts() == 2 and bus.listeners() == 2)
    until(lambda: any(x["status"].get("deferred") for x in bus.heartbeats("refused")))

    bus.announce("run.failed", "run")

    assert bus.result("run")["error"]["code"] == "run_failed"
    journal.open()
    until(lambda: [result["status"] for result in bus.results()] == ["failed", "completed"])


@pytest.mark.parametrize(
    ("address", "group", "channel"),
    [
        ({"namespace": "staging"}, "hold@staging", "durable-control"),
        ({"namespace": "staging"}, "hold@staging", "durable-staging-staging-control"),
        ({"namespace": "staging", "partition": "a"}, "hold@a", "durable-staging-a-control"),
    ],
)
def test_a_cancellation_is_heard_on_each_channel_that_an_engine_may_use(
    launch, site, bus, journal, server, address, group, channel
):
    if bus.transport != "bullmq":
        address = address | {"control_prefix": "durable-staging"}
    launch("hold", concurrency=2, **address, **site.settings())
    staging = bus.under("durable-staging")
    run, other = staging.dispatch("hold", group=group), staging.dispatch("hold", group=group)
    until(lambda: journal.starts() == 2 and is_listening(site, **address))

    assert server.client.publish(channel, json.dumps({"kind": "cancel", "runId": run})) == 1

    interrupted = until(lambda: journal.entries("interrupted"))
    assert [entry["key"] for entry in interrupted] == [run]
    journal.open()
    assert codes(staging, run, other) == ["cancelled", None]


@on_redis
def test_another_engines_run_with_the_same_id_ends_nothing(launch, site, bus, journal):
    launch("hold", namespace="staging", **site.settings())
    staging = bus.under("durable-staging")
    last = [staging.dispatch("hold", group="hold@staging") for _ in range(3)][-1]
    until(lambda: journal.starts() and is_listening(site, namespace="staging"))

    bus.announce("run.failed", "run-1", namespace="default")
    bus.announce("run.failed", last, namespace="staging")

    until(lambda: staging.recorded("hold@staging"))
    journal.open()
    assert codes(staging, "run-1", last) == [None, "run_failed"]


@on_one_store
def test_a_worker_is_in_the_registry_until_it_stops(launch, bus, server):
    key = "durable-workers:instances"
    others = {"dead#1": json.dumps({"expiresAt": 1}), "live#1": json.dumps({"expiresAt": 2**50})}
    server.client.hset(key, mapping=others | {"odd#1": "{"})
    worker = launch("echo,hold", instance_id="py-1", capabilities="gpu")

    (field,) = until(lambda: [x for x in server.client.hkeys(key) if x.startswith("py-1#")])

    entry = json.loads(server.client.hget(key, field))
    assert (entry["v"], entry["instance"]) == (1, "py-1")
    assert 0 < entry["expiresAt"] - now_ms() <= 35_000 < server.client.pttl(key)
    (descriptor,) = entry["descriptors"]
    assert json.loads(descriptor["value"]) == bus.descriptor("echo", "py-1")
    groups = [group for each in entry["heartbeats"] for group in each["tokens"]]
    assert sorted(groups) == sorted(descriptor["tokens"]) == ["echo", "hold"]
    worker.signal()
    assert (worker.exit_code(), sorted(server.client.hkeys(key))) == (0, ["live#1", "odd#1"])


@asynccontextmanager
async def operator(site, control_plane=None, **changes):
    """The operator's store, with a pool at zero that serves the step a."""
    access = replace(admit({}).access, address=site.layout.address)
    at_zero = replace(watch(access, [], 0, 0, True), backlog=backlog_watch(access, frozenset()))
    server = Settings(**site.settings()).servers.queues
    settings = StoreSettings(
        broker="b",
        endpoint=server,
        transport=site.bus.transport,
        user_prefix=None,
        control_plane=control_plane,
    )
    store = make_store(settings, Mock(), WantedUsers(), lambda: True)
    store.watch(POOL, replace(at_zero, **changes))
    task = asyncio.create_task(store.run())
    try:
        yield store
    finally:
        task.cancel()
        await asyncio.wait([task])


@on_redis
async def test_the_operator_records_any_number_of_endings_even_after_a_restart(site, bus, server):
    bus.dispatch("a")
    async with operator(site):
        await soon(bus.listeners)
        with server.away():
            pass
        await soon(bus.listeners)
        await asyncio.to_thread(lambda: [bus.cancel(str(number)) for number in range(10_001)])
        await soon(lambda: bus.recorded("a") == 10_001)


@pytest.mark.stores("postgres")
async def test_the_operator_hears_a_databases_cancellations_on_its_control_plane(
    store, site, bus, server
):
    def warnings():
        return [each.message for each in running.health.node_problems] if running.health else []

    cancelled, _ = bus.dispatch("a"), bus.dispatch("a")
    plane = replace(Endpoint.parse(server.url), username="operator", password="x")
    async with operator(site, plane) as running:
        (warning,) = await soon(warnings)
        assert ("spec.postgres.controlPlane" in warning, running.health.problem) == (True, None)

        server.client.execute_command("ACL SETUSER operator on >x +ping +info +subscribe &*")
        await soon(lambda: bus.listeners() and not warnings())
        bus.cancel(cancelled)
        await soon(lambda: bus.recorded("a"))
        assert list(await store.presence().backlog.ended_runs(store.a)) == [cancelled]

        server.client.execute_command("ACL SETUSER operator resetchannels")
        await soon(lambda: "Let the operator's user subscribe" in "".join(warnings()))
    server.client.acl_log_reset()  # of the denials above


async def test_the_operator_beats_for_a_pool_at_zero(site, bus):
    heard, run = bus.beats(), bus.dispatch("a")
    async with operator(site, beats_for=(bus.queue("a"),)):
        await soon(lambda: [beat["stepId"] for beat in heard()][:2] == [f"{run}:0"] * 2)


@pytest.mark.stores("bullmq", "postgres")  # on the other, such a job has always had an expiry
async def test_the_operator_removes_the_jobs_that_failed_a_day_ago(store, site, bus):
    for run in ("old", "new"):
        bus.dispatch("a", runId=run)
    old, new = await claim(queue := store.queue(), 2)
    await settle(queue, *(Settlement(Action.FAIL, job, reason="no") for job in (old, new)))
    if site.store == "postgres":
        bus.sql("UPDATE {jobs} SET execute_at = 1 WHERE id = %s", old.id.decode())
    else:
        bus.redis.zadd(f"{store.a}failed", {old.id: now_ms() - 25 * HOUR_MS})

    async with operator(site):
        await soon(lambda: len(bus.failed("a")) == 1)

    assert '"new"' in bus.failed("a")[0][0]
    assert not bus.redis.exists(f"{store.a}1")
