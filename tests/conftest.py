import pytest
from hypothesis import settings

from durable_pools.queues.layouts import layout_of
from durable_pools.wire.names import Address
from tests.cluster import tools
from tests.support.bus import BUSES
from tests.support.redis_server import RedisServer
from tests.support.workers import LEASE, Journal, WorkerProcess

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def server(tmp_path, request):
    """Its data and its users survive a restart. A parameter chooses another group of tools."""
    program = tools.program(getattr(request, "param", "redis"), "redis-server")
    (users := tmp_path / "users.acl").touch()
    options = "--appendonly", "yes", "--aclfile", str(users)
    with RedisServer(tmp_path / "redis", *options, program=program) as server:
        yield server


@pytest.fixture(params=BUSES)
def bus(request, server):
    return BUSES[request.param](server.client)


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")


@pytest.fixture
def launch(server, bus, journal):
    """Starts a worker as a Redis user with just a pool's rights, which it must never overstep."""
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
        layout = layout_of(Address(bus.transport, **address))
        user = f"worker-{len(workers)}"
        rights = layout.worker_rights(steps.split(","), workflows)
        rights |= layout.tenant_rights() if tenant else set()
        server.client.execute_command("ACL", "SETUSER", user, "on", ">secret", *rights)
        server.client.acl_save()
        url = f"redis://{user}:secret@127.0.0.1:{port or server.port}"
        defaults = {"redis_url": url, "transport": bus.transport, "lease_duration": f"{LEASE}s"}
        workers.append(WorkerProcess(app, journal, defaults | {"steps": steps} | options, env, cwd))
        return workers[-1]

    yield start
    for worker in workers:
        worker.kill()
        print(worker.log[-6000:])
    assert server.client.acl_log() == []
