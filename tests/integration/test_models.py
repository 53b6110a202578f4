"""The Lua for limits and for fairness does what the Python models do, under seeded random use."""

import json
import random
from collections import Counter, defaultdict

import pytest
from msgspec import msgpack

from durable_pools import Limit
from durable_pools.queues.fairness import Rounds, key_of
from durable_pools.queues.jobs import (
    Action,
    ClaimRequest,
    LimitUpdates,
    Permits,
    ResumeRequest,
    Settlement,
)
from durable_pools.queues.limits import LimitState, LimitUsage, PermitAllocator
from durable_pools.queues.readings import LimitQuery
from durable_pools.queues.redis.connection import RedisConnection
from durable_pools.queues.redis.script import Script
from tests.integration.stores import claim, run_of, settle
from tests.support.sites import in_memory_too, on_redis

LEASE_MS = 20_000


class Clock:
    """The time that Redis's scripts see."""

    def __init__(self, client, key):
        self._client, self._key = client, key
        self.now_ms = 1_800_000_000_000
        self.advance(0)

    def advance(self, ms):
        self.now_ms += ms
        self._client.set(self._key, json.dumps([self.now_ms // 1000, self.now_ms % 1000 * 1000]))


@pytest.fixture
def clock(site, server, monkeypatch):
    key, run, scripts = f"{site.layout.limit_scope}test-clock", RedisConnection.run, {}

    async def run_on_our_clock(connection, script, *arguments):
        if script not in scripts:
            scripts[script] = Script(files=script.files, flags=script.flags)
            ours = f'cjson.decode(redis.call("GET", "{key}"))'
            vars(scripts[script])["source"] = script.source.replace('redis.call("TIME")', ours)
        return await run(connection, scripts[script], *arguments)

    monkeypatch.setattr(RedisConnection, "run", run_on_our_clock)
    return Clock(server.client, key)


class ModelStore:
    """The least that a store adds to the model of limits: a table of permits."""

    def __init__(self):
        self.states = defaultdict(LimitState)
        self.running = defaultdict(dict)  # for each limit, when each lease's permit runs out
        self.starting = defaultdict(set)

    def ask(self, request, wanted, updates, now):
        for each in updates.started:
            for name in each.limits:
                self.starting[name].discard(each.lease)
        for each in updates.returned:
            for name in each.limits:
                self._remove(name, each.lease)
        asked = {limit.name for limit in request.limits}
        reported = {name for each in updates.started for name in each.limits}
        usage = {}
        for name in asked.union(reported, updates.charges, updates.pauses):
            expired = [x for x, end in self.running[name].items() if end <= now and name in asked]
            abandoned = sum(self._remove(name, lease) for lease in expired)
            usage[name] = LimitUsage(
                state=self.states[name],
                running=len(self.running[name]),
                starting=len(self.starting[name]),
                abandoned=abandoned,
            )
        allocator = PermitAllocator(usage=usage, now_ms=now)
        allocator.apply(updates)
        (given,) = allocator.share_out([request], [wanted], wanted)
        return given, allocator.held_back

    def grant(self, jobs, now):
        for job in jobs:
            for name in job.permits:
                self.running[name][job.lease] = now + LEASE_MS
                self.starting[name].add(job.lease)

    def reading(self, limit, now):
        live = {lease for lease, end in self.running[limit.name].items() if end >= now}
        starting = live & self.starting[limit.name]
        return self.states[limit.name].reading(limit, len(live), len(starting), now)

    def _remove(self, name, lease):
        """Returns whether the permit was still starting."""
        was_starting = lease in self.starting[name]
        self.running[name].pop(lease, None)
        self.starting[name].discard(lease)
        return was_starting


def draw_limit(draw, name):
    rate = draw.choice([None, "3/s", "20/s", "50/m", "700/h"])
    return Limit(name, concurrency=draw.choice([None, 1, 3, 8]), rate=rate)


@on_redis  # the other stores run the model itself
@pytest.mark.parametrize("seed", range(2))
async def test_the_lua_gives_the_permits_that_the_model_gives(store, clock, seed):
    draw, model, scope = random.Random(seed), ModelStore(), store.layout.limit_scope
    queue, observer = store.queue(limit_scope=scope, lease=LEASE_MS / 1000), store.observer()
    for group in "ab":
        store.bus.flood(group, ["{}"] * 1500)
    limits = {name: draw_limit(draw, name) for name in "xyz"}
    names_of = {store.a: "xy", store.b: "yz"}
    starting, running, idle, seen = [], [], [], Counter()

    def take_some(jobs, chance):
        taken = [job for job in jobs if draw.random() < chance]
        jobs[:] = [job for job in jobs if job not in taken]
        return taken

    for step in range(700):
        clock.advance(draw.choices([0, 7, 150, 600, 2500, 25_000], [3, 6, 8, 6, 1, 0.3])[0])
        if draw.random() < 0.04:
            name = draw.choice("xyz")
            limits[name] = draw_limit(draw, name)
        running += (started := take_some(starting, 0.6))
        idle += (returned := take_some(running, 0.35) + take_some(starting, 0.1))
        take_some(starting, 0.03)  # their worker has died
        updates = LimitUpdates(
            started=[Permits(job.lease, job.permits) for job in started],
            returned=[Permits(job.lease, job.permits) for job in returned],
            charges={draw.choice("xyz"): draw.randint(1, 60)} if draw.random() < 0.05 else {},
            pauses={draw.choice("xyz"): draw.uniform(0, 4)} if draw.random() < 0.02 else {},
        )
        name, wanted = draw.choice([store.a, store.b]), draw.randint(1, 4)
        asked = tuple(limits[each] for each in names_of[name])
        request = ClaimRequest(name, wanted, asked)
        if (held := [job for job in idle if job.queue == name][:wanted]) and draw.random() < 0.2:
            request, wanted = ResumeRequest(name, tuple(held), asked), len(held)

        expected = model.ask(request, wanted, updates, clock.now_ms)
        reply = await queue.exchange([], [request], wanted, (), updates)

        granted = reply.jobs + reply.resumed
        assert (len(granted), reply.limited, reply.errors) == (*expected, []), f"step {step}"
        model.grant(granted, clock.now_ms)
        starting += granted
        idle[:] = [job for job in idle if job not in granted]
        readings = await observer.read_limits([LimitQuery(scope, limit) for limit in asked])
        for limit, reading in zip(asked, readings, strict=True):
            state = msgpack.decode(store.site.stored_limit(limit.name), type=LimitState)
            assert state == model.states[limit.name], f"step {step}"
            assert reading == model.reading(limit, clock.now_ms), f"step {step}"
            seen["debt"] += any(window.debt for window in state.windows)
            seen["contest"] += len(state.line) == 2
        seen.update(granted=bool(reply.jobs), resumed=bool(reply.resumed), held=bool(reply.limited))
    assert min(seen.values()) >= 5, "the workload no longer reaches every case"


KEYS = ["A", "B", "é", 42, "42", None, True, 1.5, ["A"], {"id": 1}, "k" * 50]


@in_memory_too
@pytest.mark.parametrize("priority", [None, 2])
async def test_a_store_claims_in_the_rounds_that_the_model_gives(store, priority):
    """Within a round the model leaves the order open, so the test compares rounds."""
    draw, path, rounds = random.Random(priority or 0), ("customer", 0), Rounds()
    queue = store.queue(fair_by={store.a: path})
    waiting, unsorted, handed_back = {}, {}, -(10**9)  # each run's round, and each run's key

    for step in range(120):
        for _ in range(draw.choices([0, 1, 3, 9], [4, 3, 2, 0.7])[0] + (not waiting)):
            key = draw.choice(KEYS[: draw.choice([1, 3, len(KEYS)])] if step % 7 else [-step])
            value = {"padding": "x" * draw.choice([0, 600]), "customer": [key]}
            unsorted[store.bus.dispatch("a", value, priority=priority)] = key_of(value, path)
        in_rounds = [number for number in waiting.values() if number != handed_back]
        if in_rounds:
            rounds.closed = min(in_rounds)
        else:
            rounds = Rounds()
        waiting |= {run: rounds.place(key) for run, key in unsorted.items()}
        unsorted.clear()

        jobs = await claim(queue, count := min(draw.randint(1, 4), len(waiting)))

        expected = sorted(waiting.values())[:count]
        assert [waiting.pop(run_of(job)) for job in jobs] == expected, f"step {step}"
        if draw.random() < 0.1:
            await settle(queue, Settlement(Action.RELEASE, jobs[0]))
            waiting[run_of(jobs[0])] = handed_back
