"""How often the statuses of busy pools are written."""

import asyncio
from collections import Counter
from itertools import count

import pytest

from durable_operator.cluster import client
from durable_operator.controllers.reporter import StatusReporter
from durable_operator.controllers.writer import Writer
from durable_operator.model.objects import Key
from tests.unit.controllers.world import HOME, World, now, seconds_until, settle

pytestmark = pytest.mark.looptime


class BusyPools:
    """Each reports a new number every second."""

    def __init__(self, size):
        self.world = world = World()
        self.names = [f"p{number}" for number in range(size)]
        self.more = {}  # for every status
        self._writer = Writer(print)
        self._reporter = StatusReporter("Pool", world.cache.pools, world.api, self._writer, now)

    async def __aenter__(self):
        for name in self.names:
            self.world.put_pool(name)
        self._tasks = [asyncio.create_task(each) for each in (self._writer.run(), self._report())]
        await settle(12)
        return self

    async def __aexit__(self, *_):
        for task in self._tasks:
            assert task.cancel(), task.exception()
        await asyncio.wait(self._tasks)

    async def _report(self):
        for second in count():
            for name in self.names:
                meta = self.world.cache.pools.items[Key(HOME, name)].meta
                self._reporter.report(meta, {"conditions": [], "active": second} | self.more, ())
            await asyncio.sleep(1)

    async def writes_of_each(self, seconds):
        self.world.api.writes.clear()
        await settle(seconds)
        writes = Counter(name for _, _, name in self.world.api.writes)
        return [writes[name] for name in self.names]

    def all_have(self, field):
        return all(field in x["status"] for x in self.world.api.objects[client.POOLS].values())


async def test_a_few_pools_have_their_numbers_written_every_two_seconds():
    async with BusyPools(10) as pools:
        assert set(await pools.writes_of_each(20)) <= {9, 10}


async def test_many_pools_take_turns_at_twenty_writes_a_second():
    async with BusyPools(100) as pools:
        assert set(await pools.writes_of_each(20)) <= {3, 4, 5}


async def test_no_pool_waits_over_ten_seconds_for_its_turn():
    async with BusyPools(300) as pools:
        assert min(await pools.writes_of_each(12)) >= 1


@pytest.mark.parametrize(
    ("field", "value", "seconds"),
    [("replicas", 2, 1.5), ("readyReplicas", 2, 3.5), ("rollout", {"message": "Judging."}, 3.5)],
)
async def test_a_change_of_pods_or_of_a_rollout_waits_for_no_turn(field, value, seconds):
    async with BusyPools(150) as pools:
        pools.more[field] = value
        assert await seconds_until(lambda: pools.all_have(field)) < seconds
