"""Among many pools that are awake, one that keeps up is planned every third second."""

from collections import Counter

import pytest

from durable_operator.controllers.traffic import Reading
from durable_operator.model.objects import Key
from durable_operator.plugin.trace import steps_of
from durable_operator.pools.observation import Watch
from durable_operator.scaling.decide import Memory, decide
from durable_operator.scaling.signals import Policy, QueueSignals, Signals
from durable_operator.stores.readings import Readings
from durable_pools.queues.readings import Query, QueueReading
from tests.unit.controllers.test_probation import promote, sleeping_pool
from tests.unit.controllers.world import seconds_until, settle
from tests.unit.test_decide import pods


class Broker:
    """Every queue has the same reading."""

    def __init__(self, pools, is_steady=True):
        self.reading, self._planned = QueueReading(active=3), Counter()
        self._readings = Readings(self._planned.update, job_cost=0)
        self._pools = [Key("shop", f"p{number}") for number in range(pools)]
        for pool in self._pools:
            queries = (Query(pool.name, 0, 0),)
            self._readings.watch(pool, Watch(database=0, queries=queries, is_steady=is_steady))

    async def plans_in(self, rounds):
        """How many times each pool is planned."""
        self._planned.clear()
        for _ in range(rounds):
            await self._readings.read_round(self)
        return {self._planned[pool] for pool in self._pools}

    def of(self, _database):
        return self

    async def read(self, queries):
        return [self.reading] * len(queries)

    async def values(self, keys, _max_bytes):
        return [None] * len(keys)

    async def read_limits(self, _queries):
        return []


@pytest.mark.parametrize(
    ("pools", "is_steady", "plans"), [(51, True, 2), (50, True, 6), (51, False, 6)]
)
async def test_only_a_steady_pool_among_many_is_planned_less_often(pools, is_steady, plans):
    broker = Broker(pools, is_steady)
    assert await broker.plans_in(1) == {1}
    assert await broker.plans_in(6) == {plans}


@pytest.mark.parametrize("trouble", ["waiting", "upcoming", "orphaned"])
async def test_the_start_and_the_end_of_a_backlog_are_planned_at_once(trouble):
    broker = Broker(100)
    await broker.plans_in(1)
    broker.reading = QueueReading(**{trouble: 1})
    assert await broker.plans_in(3) == {3}
    broker.reading = QueueReading()
    assert await broker.plans_in(1) == {1}


@pytest.mark.looptime
async def test_a_pool_is_steady_only_while_its_pods_work_and_no_release_is_judged(world, workers):
    def is_steady():
        return world.manager.pools.plans[Key.of(world.pool())].watch.is_steady

    pool = await sleeping_pool(workers)
    assert not is_steady()
    workers.rates["pool"] = 20
    await seconds_until(world.replicas)
    assert not is_steady()
    await seconds_until(is_steady)

    pool.put("v2")
    await pool.reaches("Judging", 30)
    await settle(5)
    assert not is_steady()


@pytest.mark.looptime
async def test_a_pool_on_probation_is_not_steady(world, workers):
    pool = await sleeping_pool(workers)
    await promote(pool, "v2")
    pool.spec["scaling"] = {"minReplicas": 1}
    pool.put("v2")
    await settle(20)
    assert ("probation" in pool.rollout, len(workers.all)) == (True, 1)
    assert not world.manager.pools.plans[Key.of(world.pool())].watch.is_steady


def planned_every(seconds, lasting, memory, per_second):
    """One pod has four slots, and its steps take 0.1 s."""
    policy = Policy(max_replicas=1, concurrency=4, target_wait=1)
    for now in range(int(memory.at or 0) + seconds, int(memory.at or 0) + lasting + 1, seconds):
        steps = per_second * seconds
        counts = {"arrived": steps, "started": steps, "finished": steps}
        queue = QueueSignals(
            name="a", active=3, run_time=steps / 10, busy_time=steps / 10, **counts
        )
        signals = Signals(replicas=1, queues=(queue,), pods=pods(3))
        memory = decide(policy, memory, signals, now).memory
    return memory


@pytest.mark.parametrize("seconds", [1, 3])
def test_the_replay_sees_even_traffic_as_even(seconds):
    """All of three seconds' jobs in one second would be more than the pod can do."""
    memory = planned_every(seconds, 60, Memory(), per_second=30)
    assert not memory.tuner.replay.queues["a"].waiting.min()


@pytest.mark.parametrize("seconds", [1, 3])
def test_steps_that_have_stopped_finishing_are_noticed(seconds):
    memory = planned_every(seconds, 60, Memory(), per_second=30)
    memory = planned_every(seconds, 12, memory, per_second=0)
    assert not memory.steps["a"].load.is_service_reliable


def test_a_trace_of_even_traffic_is_even():
    readings = [Reading(at, "a", 6, 6, 0.6, seconds=3) for at in (3, 6, 9)]
    assert [came for came, _ in steps_of(readings)] == pytest.approx([n / 2 for n in range(18)])
