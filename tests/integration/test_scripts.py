"""Redis accepts every assembled script, and its errors name the Lua file and line."""

import pytest

from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.jobs import ClaimRequest, Message
from durable_pools.queues.redis import scripts
from durable_pools.wire.limits import Limit
from durable_pools.wire.messages import Kind
from tests.cluster.tools import ROOT
from tests.support.sites import on_one_store

pytestmark = [
    on_one_store,
    pytest.mark.parametrize("server", ["redis-7", "redis", "valkey"], indirect=True),
]


def origin_of(file, text):
    lines = (ROOT / "worker/durable_pools/queues/redis" / file).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if text in line)
    return f"{file}:{number}"


def test_every_script_compiles(server):
    for script in scripts.every_script():
        assert server.client.script_load(script.source) == script.sha


async def test_an_error_that_ends_a_script_names_its_file_and_line(store, server):
    server.client.rpush(f"{store.a}id", "not a counter")
    for _ in range(2):  # the first call also loads the script
        with pytest.raises(BrokerRefused, match=origin_of("bullmq/add.lua", '"INCRBY"')):
            await store.queue().send([Message(Kind.TASK, store.a, b"{}")])


async def test_an_error_that_a_script_reports_names_its_file_and_line(store, server):
    scope = store.layout.limit_scope
    server.client.set(f"{scope}state:api", b"\x07")  # the number 7, in MessagePack
    request = ClaimRequest(store.a, 1, (Limit("api"),))
    reply = await store.queue(limit_scope=scope).exchange([], [request], 1)
    assert origin_of("limits/state.lua", "do advance(window) end") in reply.errors[0]
