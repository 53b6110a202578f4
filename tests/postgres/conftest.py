"""The tests in this folder find their queues in PostgreSQL. Redis carries only control messages."""

from contextlib import AsyncExitStack, closing

import pytest

from tests.postgres.store import PostgresContractStore
from tests.support.postgres_bus import PostgresBus
from tests.support.postgres_server import PostgresServer
from tests.support.redis_server import RedisServer
from tests.support.workers import LEASE, WorkerProcess


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def database(postgres):
    with closing(postgres.new_database()) as database:
        database.add_stray_columns()
        yield database


@pytest.fixture
def bus(database, control_plane):
    return PostgresBus(database, control_plane.client)


@pytest.fixture
async def store(database, bus, control_plane):
    async with AsyncExitStack() as stack:
        yield PostgresContractStore(database, bus, control_plane, stack)


@pytest.fixture
def launch(database, control_plane, journal):
    """Starts a worker as a role with just the grants that the manual gives."""
    workers = []

    def start(steps, *, app="tests.apps.steps:worker", port=None, env=None, **options):
        defaults = {"database_url": database.worker_url(port), "redis_url": control_plane.url}
        defaults |= {"transport": "adonis-queue", "lease_duration": f"{LEASE}s", "steps": steps}
        given = {name: value for name, value in (defaults | options).items() if value is not None}
        workers.append(WorkerProcess(app, journal, given, env))
        return workers[-1]

    yield start
    for worker in workers:
        worker.kill()
        print(worker.log[-6000:])
