import pytest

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
