import json
import subprocess

import pytest

from durable_operator.plugin.engine_code import engine_files
from durable_pools.queues.layouts import layout_of
from durable_pools.queues.redis.acl import SETINFO_RULE
from durable_pools.wire.names import Address
from tests.support import node
from tests.support.bus import BullBus


@pytest.fixture
def bus(server):
    return BullBus(server.client)


@pytest.fixture(params=["5", "6"], ids=lambda version: f"bullmq{version}")
def each_bullmq(request, monkeypatch):
    """Runs a test with each major version of BullMQ in the engine."""
    monkeypatch.setenv("BULLMQ", request.param)


@pytest.fixture
def node_peer():
    """Starts a script from tests/engine, and returns its process."""
    processes = []

    def start(script, *arguments, env=None):
        command = node.command(script, *arguments)
        processes.append(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def node_project(tmp_path):
    """Writes files into a project that has the packages of tests/engine, and returns its folder."""

    def write(files, name="app"):
        folder = tmp_path / name
        package = {"type": "module", "imports": {"#start/*": "./start/*.ts"}}
        for path, text in {"package.json": json.dumps(package), **files}.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        node.node()
        (folder / "node_modules").symlink_to(node.FOLDER / "node_modules")
        return folder

    return write


@pytest.fixture
def engine_login(server):
    """The variables of an engine of the namespace staging, whose user has an engine's rights."""
    rights = layout_of(Address(namespace="staging")).engine_rights()
    server.client.execute_command(
        "ACL", "SETUSER", "engine", "on", ">secret", *rights, SETINFO_RULE
    )
    redis = {"HOST": "127.0.0.1", "PORT": str(server.port), "DB": "0"}
    redis |= {"USERNAME": "engine", "PASSWORD": "secret"}
    return {f"DURABLE_REDIS_{k}": v for k, v in redis.items()} | {
        "DURABLE_PREFIX": "durable-staging"
    }


@pytest.fixture
def printed_transport(node_project):
    """The file that `kubectl durable connect` prints for NestJS."""
    files = engine_files(None, "bullmq", ["host"], tls=False, sentinels_need_login=False)
    return str(node_project(files) / next(iter(files)))


@pytest.fixture
def nestjs(printed_transport, node_peer, engine_login, server):
    """A NestJS app in the namespace staging, on the code that `kubectl durable connect` prints."""
    app = node_peer("control-plane.mjs", printed_transport, env=engine_login)
    assert app.stdout.readline() == "serving\n"
    yield
    assert server.client.acl_log() == []
