"""What is particular to keeping the rounds of `fair_by` in the jobs table."""

import json
import re

import pytest

from durable_pools.queues.jobs import ClaimRequest
from durable_pools.queues.readings import Query
from tests.integration import test_fairness_contract
from tests.integration.stores import claim
from tests.integration.test_fairness_contract import customer
from tests.support.bus import now_ms

fair = test_fairness_contract.fair


def remembered_keys(database):
    return database("SELECT count(*) FROM {jobs} WHERE queue LIKE '%:rounds:%'")[0][0]


@pytest.mark.parametrize(("count", "size"), [(3500, 1), (14, 2**20)], ids=["many", "large"])
async def test_one_call_sorts_only_so_much(fair, count, size):
    before = f'"a":{json.dumps("x" * size)},'
    fair.bus.flood("a", (fair.task("A", customer(1, before)) for _ in range(count)))
    assert await fair.sort() == (["A0"], 4)


async def test_nothing_is_kept_of_keys_whose_jobs_have_gone_to_any_worker(fair, database):
    fair.bus.flood("a", (fair.task("N", customer(number)) for number in range(500)))
    fair.add("A" * 50)
    await fair.sort()
    await claim(fair.store.queue("py-2"), 2000)
    assert remembered_keys(database) == 501
    fair.add("AABB")
    assert sorted(await fair.starts(2)) == ["A50", "B0"]
    await fair.starts(2)
    await fair.queue.sweep()
    assert remembered_keys(database) == 0


async def test_the_rounds_start_again_when_a_band_runs_out_of_them(fair, database):
    fair.add("AA")
    await fair.starts(1)
    database("UPDATE {jobs} SET score = %s WHERE status = 'pending'", 51 * 10**12 - 3 * 4096)
    fair.add("A" * 10)
    first, _ = await fair.sort()
    (reading,) = await fair.store.observer().read([Query(fair.store.a)])
    assert reading.oldest_ms == pytest.approx(now_ms(), abs=60_000)  # no round passes for a time
    assert first + await fair.starts(10) == [f"A{n}" for n in range(1, 12)]
    fair.add("AAB")
    assert sorted(await fair.starts(2)) == ["A12", "B0"]


async def test_a_job_that_is_nested_too_deeply_to_run_has_no_key_and_is_handed_over(fair):
    for name in "AAB":
        fair.add(name, customer(f'"{name}"', f'"before":{"[" * 100_000}{"]" * 100_000},'))
    assert await fair.starts(3) == ["A0", "A1", "B0"]


async def test_a_sort_that_is_refused_is_reported_and_tried_again(fair, database):
    database("ALTER TABLE {jobs} ADD CONSTRAINT no_rounds CHECK (queue NOT LIKE '%:rounds:%')")
    fair.add("AAB")
    reply = await fair.queue.exchange([], [ClaimRequest(fair.store.a, 1)], 1)
    assert re.match(f"{fair.store.a} could not be sorted .*no_rounds", *reply.errors)
    database("ALTER TABLE {jobs} DROP CONSTRAINT no_rounds")
    assert sorted(await fair.starts(2)) == ["A1", "B0"]
    assert remembered_keys(database) == 2
