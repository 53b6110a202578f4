import pytest

from tests.unit.controllers.workers import Workers
from tests.unit.controllers.world import World, settle


@pytest.fixture
async def world():
    """A leader, and a broker that grants the engine namespace default. Call `begin` first."""
    world = World()

    async def begin(*pools):
        world.put_broker()
        world.start_leader()
        for name in pools:  # each is older than the next
            world.put_pool(name)
            await settle()

    world.begin = begin
    yield world
    await world.stop_leader()


@pytest.fixture
async def workers(world):
    """Runs a pod for each of the world's replicas. Call `begin` first, in place of the world's."""
    workers = Workers(world)
    yield workers
    assert workers.task.cancel(), workers.task.exception()
