from contextlib import AsyncExitStack, closing

import pytest
from hypothesis import settings

from durable_pools.wire.names import REDIS
from tests.cluster import tools
from tests.integration.stores import Store
from tests.support.bus import BUSES
from tests.support.memory_bus import MemoryBus, MemorySite
from tests.support.postgres_bus import PostgresBus
from tests.support.postgres_server import PostgresServer
from tests.support.redis_server import RedisServer
from tests.support.sites import MEMORY, STORES, PostgresSite, RedisSite
from tests.support.workers import LEASE, Journal, WorkerProcess

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "stores: the stores to run on; see tests/support/sites.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    def is_wanted(item):
        mark = item.get_closest_marker("stores")
        store = item.callspec.params.get("bus") if hasattr(item, "callspec") else None
        return store is None or store in (mark.args if mark else STORES)

    items[:] = filter(is_wanted, items)


@pytest.fixture
def server(tmp_path, request):
    """Its data and its users survive a restart. A parameter chooses another group of tools."""
    program = tools.program(getattr(request, "param", "redis"), "redis-server")
    (users := tmp_path / "users.acl").touch()
    options = "--appendonly", "yes", "--aclfile", str(users)
    with RedisServer(tmp_path / "redis", *options, program=program) as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def database(postgres):
    with closing(postgres.new_database()) as database:
        database.add_stray_columns()
        yield database


@pytest.fixture
def open_bus(request, server):
    def open_on(store):
        if store == "postgres":
            return PostgresBus(request.getfixturevalue("database"), server.client)
        return BUSES[store](server.client)

    return open_on


@pytest.fixture(params=[*STORES, MEMORY])
def bus(request):
    """The engine's side of the queues. This fixture is what runs a test on each store."""
    if request.param == MEMORY:
        return MemoryBus()
    return request.getfixturevalue("open_bus")(request.param)


@pytest.fixture
def site(bus, request):
    if isinstance(bus, MemoryBus):
        return MemorySite(bus)
    server = request.getfixturevalue("server")
    return (PostgresSite if isinstance(bus, PostgresBus) else RedisSite)(bus, server)


@pytest.fixture
async def store(site):
    async with AsyncExitStack() as stack:
        yield Store(site, stack)
    assert site.denials() == []


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")


@pytest.fixture
def launch(server, site, journal):
    """Starts a worker with just a pool's rights, which it must never overstep."""
    workers = []

    def start(
        steps,
        *,
        app="tests.apps.steps:worker",
        port=None,
        env=None,
        tenant=False,
        cwd=None,
        **options,
    ):
        parts = ("prefix", "namespace", "partition", "key_prefix", "control_prefix")
        address = {key: options[key] for key in parts if key in options}
        workflows = options.get("workflows", "").split(",") if "workflows" in options else []
        store = REDIS if options.get("queue_adapter") == "redis" else site.store
        layout = site.layout_at(store=store, **address)
        rights = layout.worker_rights(steps.split(","), workflows)
        rights |= layout.tenant_rights() if tenant else set()
        settings = site.settings(rights, port) | {"steps": steps, "lease_duration": f"{LEASE}s"}
        given = {name: value for name, value in (settings | options).items() if value is not None}
        workers.append(WorkerProcess(app, journal, given, env, cwd))
        return workers[-1]

    yield start
    for worker in workers:
        worker.kill()
        print(worker.log[-6000:])
    assert server.client.acl_log() == []
