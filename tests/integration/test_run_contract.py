"""What every store does so that a run can be followed, with no more than a worker's rights."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from durable_operator.model.objects import Key
from durable_operator.pools.backlog import BacklogWatch
from durable_operator.stores.backlogs import Backlogs
from durable_operator.stores.write_failures import WriteFailures
from durable_pools.queues import search
from durable_pools.queues.errors import AclDenied, BrokerRefused
from durable_pools.queues.failures import Label, read_records, trim_records
from durable_pools.queues.jobs import Action, Settlement
from durable_pools.queues.search import find_steps
from durable_pools.wire.failures import FailureRecord
from tests.integration.stores import claim, run_of, settle
from tests.support.bus import now_ms
from tests.support.sites import in_memory_too, on_redis
from tests.support.waiting import until


def stored(queue, number, error_type="KeyError", **fields):
    fields = {"run_id": f"run-{number}", "failed_at": now_ms() + number} | fields
    record = FailureRecord(id=f"{number:08x}", step="a", error_type=error_type, **fields)
    return Label.of(record, len(record.to_wire()), queue), record.to_wire()


async def records(failures, *queues, run=None):
    return [each async for each in read_records(failures, queues, run)]


async def test_a_runs_jobs_are_found_in_each_state_among_others_that_quote_its_id(store):
    bus, queue = store.bus, store.queue()
    run = "r'\"é\\%_*🎉"
    for seq in range(3):
        bus.dispatch("a", runId=run, seq=seq)
    running, put_off, orphan = sorted(
        await claim(queue, 3), key=lambda x: x.data.split(b'"seq"')[1]
    )
    await settle(queue, Settlement(Action.DELAY, put_off, delay=600))
    bus.expire_lease("a", orphan.id)
    bus.flood("a", [bus.task("a", {"parent": run}, f"child-{n}") for n in range(3)])
    await asyncio.sleep(0.002)
    bus.push("b", "not JSON")
    task = {"runId": run, "seq": 3, "stepId": f"{run}:3", "name": "a", "input": "x" * 10**5}
    bus.push("a", json.dumps(task, ensure_ascii=False, separators=(",", ":")))  # as Node writes it

    answer = await find_steps(store.inspector().finder, [store.a, store.b], run)

    steps = sorted(answer.steps, key=lambda each: each.seq)
    assert [(x.state, x.pod, x.place) for x in steps] == [
        ("running", "1", None),
        ("put off", None, None),
        ("waiting", None, None),
        ("waiting", None, 4),
    ]
    assert (run_of(running), answer.gaps) == (run, [])
    assert steps[1].until == pytest.approx(now_ms() + 600_000, abs=30_000)
    assert "has died" in steps[2].why


async def test_each_job_of_a_long_queue_has_its_place_while_the_front_is_being_taken(store):
    bus, queue, finder = store.bus, store.queue(), store.inspector().finder
    bus.flood("a", [bus.task("a", n, "wanted" if n % 7 == 0 else f"r{n}") for n in range(1800)])
    at_rest = await find_steps(finder, [store.a], "wanted")
    taken = []

    async def take():
        for _ in range(20):
            taken.extend(await claim(queue, 10))

    meanwhile, _ = await asyncio.gather(find_steps(finder, [store.a], "wanted"), take())

    assert len({each.place for each in at_rest.steps}) == len(meanwhile.steps) == 258
    if store.site.store == "redis":  # PostgreSQL gives jobs of one millisecond no order
        assert sorted(each.place for each in at_rest.steps) == list(range(1, 1801, 7))


async def test_a_search_that_is_cut_short_says_so(store, monkeypatch):
    bus, finder = store.bus, store.inspector().finder
    bus.flood("a", [bus.task("a", n, "wide") for n in range(1100)])
    wide = await find_steps(finder, [store.a], "wide")
    monkeypatch.setattr(search, "SEARCH_SECONDS", 0)
    late = await find_steps(finder, [store.a], "wide")
    assert (len(wide.steps), len(wide.gaps), len(late.gaps)) == (500, 1, 1)


@in_memory_too
async def test_a_flood_of_one_error_is_trimmed_and_spares_a_rare_one(store):
    failures = store.presence().backlog.failures
    task = {"input": "\x00\x1e\ud83d é"}
    rare = stored(store.b, 0, "OSError", task=task)
    await failures.put([rare, *(stored(store.a, n) for n in range(1, 9))], 60_000)
    await failures.put([rare], 60_000)

    await trim_records(failures, [store.a, store.b], 4, 2**20)
    kept = await records(failures, store.a, store.b)
    assert [each.run_id for each in kept] == ["run-8", "run-7", "run-6", "run-0"]
    assert [each.task for each in await records(failures, store.b, run="run-0")] == [task]

    await trim_records(failures, [store.a, store.b], 4, 2 * rare[0].size)
    assert [x.run_id for x in await records(failures, store.a, store.b)] == ["run-8", "run-0"]


async def test_records_expire_with_no_worker_of_their_own(store):
    presence = store.presence()
    await presence.backlog.failures.put([stored(store.a, 1)], 50)
    await asyncio.sleep(0.06)
    assert await records(presence.backlog.failures, store.a) == []
    await presence.advertise({"b": b"{}"}, b"{}")
    assert await presence.backlog.failures.labels([store.a]) == []


@on_redis
async def test_a_full_redis_refuses_records_and_lets_them_be_read_and_removed(store, server):
    failures = store.presence().backlog.failures
    await failures.put([stored(store.a, 1)], 60_000)
    server.client.config_set("maxmemory", 1)
    with pytest.raises(BrokerRefused, match="OOM"):
        await failures.put([stored(store.a, 2)], 60_000)
    assert [each.run_id for each in await records(failures, store.a)] == ["run-1"]
    await trim_records(failures, [store.a], 0, 0)
    until(lambda: not server.client.keys("*failure*"))


@on_redis
async def test_the_operator_shrinks_a_sleeping_pools_records_while_it_is_over_quota(store):
    backlog, backlogs = store.presence(admin=True).backlog, Backlogs(WriteFailures(print))
    await backlog.failures.put([stored(store.a, n, message="x" * 30_000) for n in range(5)], 60_000)
    for is_over_quota, left in ((False, 5), (True, 2)):
        own = BacklogWatch(
            layout=store.layout, groups={store.a: "a"}, sources={}, is_over_quota=is_over_quota
        )
        backlogs.watch(Key("shop", "pool"), SimpleNamespace(database=0, backlog=own, beats_for=()))
        await backlogs.tidy(lambda _: backlog)
        assert len(await records(backlog.failures, store.a)) == left


@on_redis
async def test_a_pool_cannot_read_anothers_records(store, server):
    theirs = stored(store.layout.task_queue("a-2"), 1)
    await store.presence(admin=True).backlog.failures.put([theirs], 60_000)
    failures = store.presence().backlog.failures
    for read in (failures.labels([theirs[0].queue]), failures.get([theirs[0]])):
        with pytest.raises(AclDenied):
            await read
    server.client.acl_log_reset()
