"""What every Queue must do for a step that has `fair_by`, as queues/fairness.py describes it."""

import json
import random
import time
from collections import Counter

import pytest

from durable_pools.queues.fairness import key_of
from durable_pools.queues.jobs import Action, ClaimRequest, Settlement
from durable_pools.queues.readings import Query
from durable_pools.wire.fairness import parse_path
from tests.integration.stores import claim, run_of, settle
from tests.support.bus import now_ms
from tests.support.sites import in_memory_too, on_adonis

pytestmark = in_memory_too


@pytest.fixture
def fair(store):
    return Backlog(store)


class Backlog:
    """Queue `a` is fair. A run's id is its customer's letter, and its number among their runs."""

    def __init__(self, store):
        self.store, self.bus, self.counts = store, store.bus, Counter()
        self.queue = self.worker()

    def worker(self, instance="py-1", path="customer.id"):
        return self.store.queue(instance, fair_by={self.store.a: parse_path(path)})

    def task(self, customer, text=None):
        """`text` is the input's JSON."""
        run = f"{customer}{self.counts[customer]}"
        self.counts[customer] += 1
        text = text or json.dumps({"customer": {"id": customer}})
        return f'{{"runId":"{run}","seq":0,"name":"a","stepId":"s","input":{text},"attempt":1}}'

    def add(self, customers, text=None, **options):
        for customer in customers:
            self.bus.push("a", self.task(customer, text), **options)

    def flood(self, customers):
        self.bus.flood("a", map(self.task, customers))

    async def sort(self):
        """Claims one job, and sorts all the others. Returns its run, and the number of calls."""
        reply = await self.queue.exchange([], [ClaimRequest(self.store.a, 1)], 1)
        unsorted, calls = reply.unsorted, 1
        while unsorted:
            unsorted, calls = await self.queue.reorder(unsorted), calls + 1
        return [run_of(job) for job in reply.jobs], calls

    async def close_a_round(self):
        """So that the keys that follow all join one round, however many calls sort them."""
        self.add("Z")
        await self.sort_without_claiming()

    async def sort_without_claiming(self):
        while await self.queue.reorder([self.store.a]):
            pass

    async def starts(self, count, queue=None):
        jobs = []
        for _ in range(count + 100):
            if len(jobs) < count:
                jobs += await claim(queue or self.queue, count - len(jobs))
        return [run_of(job) for job in jobs]


def of(customer, runs):
    return [int(run[1:]) for run in runs if run[0] == customer]


async def test_keys_take_turns_and_each_keeps_its_order(fair):
    fair.add("AAAAABBBC")
    runs = await fair.starts(9)
    assert [sorted(runs[a:b]) for a, b in ((0, 3), (3, 5), (5, 7), (7, 9))] == [
        ["A0", "B0", "C0"],
        ["A1", "B1"],
        ["A2", "B2"],
        ["A3", "A4"],
    ]


async def test_a_few_jobs_do_not_wait_for_the_thousands_ahead_of_them(fair):
    fair.flood("A" * 5000)
    fair.add("BBBBB")
    first, _ = await fair.sort()
    runs = first + await fair.starts(12)
    assert (of("A", runs), of("B", runs)) == (list(range(8)), list(range(5)))


async def test_shares_stay_equal_across_workers_as_jobs_keep_arriving(fair):
    draw, workers, runs = random.Random(1), [fair.queue, fair.worker("py-2")], []
    fair.add("ABC" * 4)
    for _ in range(60):
        fair.add("A" * 6 + "B" * 2 + "C")
        runs += await fair.starts(draw.randint(1, 3), draw.choice(workers))
        shares = [len(of(customer, runs)) for customer in "ABC"]
        assert max(shares) - min(shares) <= 1
    assert all(of(customer, runs) == list(range(len(of(customer, runs)))) for customer in "ABC")


async def test_a_key_is_neither_owed_for_its_idle_time_nor_charged_for_its_past(fair):
    fair.add("A" * 40)
    await fair.starts(20)
    fair.add("B" * 10)
    assert 4 <= len(of("B", await fair.starts(10))) <= 5

    await fair.starts(20)
    fair.add("BBBAAA")
    assert sorted(run[0] for run in await fair.starts(2)) == ["A", "B"]


async def test_a_stream_of_new_keys_starves_no_other_and_keeps_its_order(fair):
    fair.add("A" * 10)
    runs = await fair.starts(1)
    for number in range(20):
        for each in (2 * number, 2 * number + 1):
            fair.add("N", json.dumps({"customer": {"id": each}}))
        runs += await fair.starts(2)
    assert len(of("A", runs)) >= 6
    assert of("N", runs) == list(range(len(of("N", runs))))


async def test_the_engines_priority_comes_first(fair):
    fair.add("AAAB", priority=1)
    assert await fair.starts(1) == ["A0"]
    fair.add("CCCD", priority=3)
    runs = await fair.starts(7)
    assert (sorted(runs[:2]), runs[2:]) == (["C0", "D0"], ["C1", "C2", "B0", "A1", "A2"])


@pytest.mark.parametrize("priority", [None, 2])
async def test_jobs_that_come_back_go_first_and_in_their_order(fair, priority):
    fair.add("A" * 20, priority=priority)
    jobs = await claim(fair.queue, 4)
    await settle(fair.queue, *(Settlement(Action.RELEASE, job) for job in reversed(jobs[1:3])))
    assert sorted(await fair.starts(2)) == ["A1", "A2"]

    fair.bus.expire_lease("a", jobs[0].id)
    assert await fair.store.sweep(fair.queue) == (1, [])
    assert await fair.starts(2) == ["A0", "A4"]


async def test_a_delayed_job_takes_its_turn_once_it_is_due(fair):
    fair.add("A" * 20)
    fair.add("B", delay_ms=3_600_000)
    await fair.starts(2)
    fair.add("C", delay_ms=-1)
    runs = await fair.starts(19)
    assert "C0" in runs[:3]
    reply = await fair.queue.exchange([], [ClaimRequest(fair.store.a, 1)], 1)
    assert (reply.jobs, reply.empty) == ([], {fair.store.a: pytest.approx(3600, abs=60)})


async def test_sorted_jobs_are_still_seen_by_an_observer_and_by_a_worker_with_no_path(fair):
    began = now_ms()
    fair.flood("A" * 30)
    await fair.sort()
    while now_ms() <= began + 200:
        time.sleep(0.05)
    later = now_ms()
    fair.add("BCD")
    await fair.starts(2)

    observer = fair.store.observer()
    (reading,) = await observer.read([Query(fair.store.a)])
    assert (reading.waiting, await observer.have_jobs([(fair.store.a,)])) == (30, [True])
    assert began <= reading.oldest_ms < later

    jobs = await claim(fair.store.queue("py-2"), 99)
    assert (len(jobs), of("A", map(run_of, jobs))) == (30, list(range(3, 30)))
    assert all(began <= job.enqueued_ms <= now_ms() for job in jobs)


async def test_a_queue_with_no_path_keeps_its_order_beside_one_that_has(fair):
    for customer in "AAB":
        fair.bus.push("b", fair.task(customer))
    reply = await fair.queue.exchange([], [ClaimRequest(fair.store.b, 3)], 3)
    assert [run_of(job) for job in reply.jobs] == ["A0", "A1", "B0"]


def customer(key, before=""):
    return f'{{{before}"customer":{{"name":"id","id":{key}}},"after":{{"customer":{{"id":1}}}}}}'


# The inputs in a row have one key, and no two rows have the same.
SAME_KEY = [
    [
        *("null", "7", '"text"', "[]", "{}", '{"customer":null}', '{"customer":"id"}'),
        *('{"customer":[{"id":5}]}', '{"other":{"customer":{"id":6}}}', customer("null")),
    ],
    [customer("42"), customer('"42"'), '{ "customer" :\n{\t"id" : 42 } }'],
    [customer('"é😀"'), customer(r'"\u00e9\ud83d\ude00"'), r'{"\u0063ustomer":{"id":"é😀"}}'],
    *([customer(key)] * 2 for key in ("true", "false", "0", "-1.5", "[1,[2]]", '{"a":"}"}')),
    *([customer(key)] * 2 for key in ("9007199254740992", "9007199254740993")),
    *([customer(json.dumps(key))] * 2 for key in ("null", "*", "a:b\r\n\0", "\\", '"]) --', "%s")),
    *([customer(json.dumps(key))] * 2 for key in ("\ud800", "k" * 300, "k" * 299 + "j")),
    *([customer(json.dumps("k" * size))] * 2 for size in (10**6, 10**6 + 1)),
    [
        customer('"found"', f'"before":{before},')
        for before in (
            r'"half a pair: \ud83d"',
            r'"\"customer\":{\"id\":8},\\"',
            '{"customer":{"id":9},"text":"]}{["}',
            "[" * 500 + "]" * 500,  # about the most that a worker accepts
            json.dumps("long " * 400_000),
            json.dumps([0.25] * 200_000),
        )
    ],
]


async def test_a_key_of_any_type_or_size_is_found_and_stays_text(fair):
    names = [chr(0x100 + number) for number in range(len(SAME_KEY))]
    await fair.close_a_round()
    for name, inputs in zip(names, SAME_KEY, strict=True):
        for text in inputs:
            fair.add(name, text)
    await fair.sort_without_claiming()
    assert await fair.starts(1) == ["Z0"]

    for number in range(max(map(len, SAME_KEY))):
        expected = {f"{name}{number}" for name in names if fair.counts[name] > number}
        assert set(await fair.starts(len(expected))) == expected


def test_the_pure_key_agrees_with_those_rows():
    rows = [[text for text in inputs if "[[[" not in text] for inputs in SAME_KEY]
    keys = [{key_of(json.loads(text), ("customer", "id")) for text in row} for row in rows]
    assert [len(each) for each in keys] == [1] * len(rows)
    assert len(set().union(*keys)) == len(rows)


async def test_a_path_can_index_a_list(fair):
    fair.queue = fair.worker(path="[1].owners[0]")
    for name in "AAAB":
        fair.add(name, json.dumps([{"owners": ["same"]}, {"owners": [name, "same"]}]))
    assert sorted(await fair.starts(2)) == ["A0", "B0"]


@on_adonis
async def test_a_payload_that_is_a_string_has_its_key_too(fair):
    for name in "AAAB":
        fair.bus.push("a", json.dumps(fair.task(name)))
    assert sorted(await fair.starts(2)) == ["A0", "B0"]


async def test_a_job_that_is_not_json_is_still_handed_over(fair):
    broken = ["", "{", '{"input":{"customer":{"id":"open', '{"input":{"a":[[', '{"input" 5}', "\\"]
    for data in broken:
        fair.bus.push("a", data)
    await fair.sort_without_claiming()
    assert len(await claim(fair.queue, 9)) == len(broken)
