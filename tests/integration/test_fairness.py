"""`fair_by` in a real worker, and what is particular to keeping its rounds in Redis."""

import json

import pytest

from tests.integration.stores import claim
from tests.integration.test_fairness_contract import customer, fair, of  # noqa: F401
from tests.support.sites import on_redis
from tests.support.waiting import until

pytestmark = on_redis


def task(run, key):
    return json.dumps({"runId": run, "seq": 0, "name": "echo", "stepId": run, "input": {"by": key}})


def test_a_small_customer_goes_next_though_every_slot_was_busy(launch, bus, server, journal):
    bus.flood("echo", (task(f"A{number}", "large") for number in range(5000)))
    for number in range(5):
        bus.push("echo", task(f"B{number}", "small"))
    launch("echo", app="tests.apps.fair:worker")
    until(lambda: server.client.zcard(f"{bus.queue('echo')}last-rounds") == 2)
    assert until(journal.starts) == 1

    journal.open()

    until(lambda: journal.starts() >= 13)
    runs = [entry["key"] for entry in journal.entries("start")][:13]
    assert (of("A", runs), of("B", runs)) == (list(range(8)), list(range(5)))


@pytest.mark.parametrize(
    ("count", "before", "fewest_calls"),
    [(3000, "0", 5), (12, json.dumps("x" * 2**20), 5), (12, json.dumps(["x"] * 4000), 5)],
    ids=["many", "large", "intricate"],
)
async def test_one_call_sorts_only_so_much(fair, count, before, fewest_calls):  # noqa: F811
    fair.bus.flood("a", (fair.task("A", customer(1, f'"a":{before},')) for _ in range(count)))
    first, calls = await fair.sort()
    assert (first, calls >= fewest_calls) == (["A0"], True)


@pytest.mark.parametrize("bulk", [["x"] * 10_000, "x" * 2**22], ids=["intricate", "huge"])
async def test_a_key_that_would_be_slow_to_find_counts_as_missing(fair, bulk):  # noqa: F811
    await fair.close_a_round()
    for name in "AB":
        fair.add(name, customer(f'"{name}"', f'"bulk":{json.dumps(bulk)},'))
    fair.add("C", "null")
    fair.add("DDD")
    await fair.sort_without_claiming()
    rounds = [sorted(await fair.starts(count)) for count in (1, 2, 2, 2)]
    assert rounds == [["Z0"], ["A0", "D0"], ["B0", "D1"], ["C0", "D2"]]


async def test_nothing_is_kept_of_keys_whose_jobs_have_gone_to_any_worker(fair):  # noqa: F811
    client, last_rounds = fair.bus.redis, f"{fair.store.a}last-rounds"
    fair.bus.flood("a", (fair.task("N", customer(number)) for number in range(1000)))
    await fair.starts(1000)
    await fair.sort()
    assert not client.exists(last_rounds)

    fair.bus.flood("a", (fair.task("N", customer(number)) for number in range(1000)))
    fair.add("A" * 50)
    await fair.sort()
    await claim(fair.store.queue("py-2"), 2000)
    fair.add("AABB")
    assert sorted(await fair.starts(2)) == ["A50", "B0"]
    await fair.starts(2)
    assert not client.exists(last_rounds)


async def test_the_rounds_start_again_when_a_band_runs_out_of_them(fair):  # noqa: F811
    client, queue = fair.bus.redis, fair.store.a
    fair.add("AA")
    await fair.starts(1)
    name, late = {"bullmq": ("prioritized", 2**32 - 3)}.get(
        fair.bus.transport, ("pending", 51 * 10**12 - 3 * 4096)
    )
    client.zadd(queue + name, dict.fromkeys(client.zrange(queue + name, 0, -1), late))

    fair.add("A" * 10)

    assert (await fair.sort())[0] + await fair.starts(10) == [f"A{n}" for n in range(1, 12)]


async def test_a_key_is_found_behind_more_nesting_than_redis_can_parse(fair):  # noqa: F811
    await fair.close_a_round()
    for name in "AAAB":
        fair.add(name, customer(f'"{name}"', f'"before":{"[" * 1500}{"]" * 1500},'))
    await fair.sort_without_claiming()
    assert sorted(await fair.starts(3)) == ["A0", "B0", "Z0"]
