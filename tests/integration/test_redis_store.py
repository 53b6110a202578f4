"""The operator's side of a real Redis."""

import asyncio
import tracemalloc
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from unittest.mock import Mock

import pytest
import redis

from durable_operator.model.objects import Key
from durable_operator.model.users import User
from durable_operator.pools.observation import Watch
from durable_operator.stores.factory import make_store
from durable_operator.stores.store import StoreSettings
from durable_operator.stores.wanted_users import WantedUsers
from durable_pools.queues.readings import Holder, Query
from durable_pools.queues.redis.endpoint import Endpoint
from tests.cluster import tools
from tests.support.proxy import Proxy
from tests.support.redis_server import RedisServer, replicated
from tests.support.sites import on_redis
from tests.support.waiting import until

pytestmark = on_redis

PREFIX = "dp_test_broker_"
POOL, OTHER = Key("shop", "pool"), Key("shop", "other")
USER = User.of(["secret"], ["+ping", "~bull:a:*"], [0])
HUGE = 200 * 2**20


def name_of(pool):
    return f"{PREFIX}pool_{pool.namespace}_{pool.name}_uid"


@asynccontextmanager
async def running(url, wanted=None, transport="bullmq"):
    settings = StoreSettings(
        broker="broker", endpoint=Endpoint.parse(url), transport=transport, user_prefix=PREFIX
    )
    store = make_store(settings, Mock(), wanted or WantedUsers(), lambda: True)
    task = asyncio.create_task(store.run())
    try:
        yield store
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def soon(condition):
    return await asyncio.to_thread(until, condition)


def calls(server, command):
    return server.client.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


@pytest.mark.parametrize("turns", range(3))
async def test_a_store_stops_even_if_its_users_change_at_that_moment(server, turns):
    wanted = WantedUsers()
    settings = StoreSettings(
        broker="broker", endpoint=Endpoint.parse(server.url), transport="bullmq", user_prefix=PREFIX
    )
    task = asyncio.create_task(make_store(settings, Mock(), wanted, lambda: True).run())
    await asyncio.sleep(0.7)  # by when it is waiting for a change
    before = asyncio.all_tasks() - {asyncio.current_task()}

    wanted.decide(POOL, {name_of(POOL): USER})
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()

    _, survivors = await asyncio.wait(before, timeout=10)
    for each in survivors:
        each.cancel()
    assert not survivors


@pytest.mark.parametrize("server", ["redis-7", "redis", "valkey"], indirect=True)
async def test_one_users_change_costs_no_look_at_the_others(server):
    wanted, pools = WantedUsers(), [Key("shop", f"p{number}") for number in range(50)]
    for pool in pools:
        wanted.decide(pool, {name_of(pool): USER})
    async with running(server.url, wanted):
        await soon(lambda: len(server.client.acl_users()) == 51)
        sets, audits = calls(server, "acl|setuser"), calls(server, "acl|users")
        for number in range(4):
            rights = (*USER.rights, f"~new-{number}")
            wanted.decide(pools[0], {name_of(pools[0]): replace(USER, rights=rights)})
            await soon(lambda r=rights[-1]: r in str(server.client.acl_list()))
        surveys = calls(server, "config|get")
        await soon(lambda: calls(server, "config|get") > surveys)

        assert (calls(server, "acl|setuser"), calls(server, "acl|users")) == (sets + 4, audits)


@pytest.mark.parametrize("server", ["redis-7", "redis", "valkey"], indirect=True)
async def test_a_user_that_is_refused_or_undecided_holds_up_no_other(server):
    wanted, orphan, slow = WantedUsers(), Key("shop", "orphan"), Key("shop", "slow")
    for pool in (orphan, slow):
        server.client.execute_command("ACL", "SETUSER", name_of(pool), "on", ">old", "~old:*")
    wanted.suspend([slow])
    wanted.decide(OTHER, {name_of(OTHER): replace(USER, rights=("+no-such-command",))})
    wanted.decide(POOL, {name_of(POOL): USER})

    async with running(server.url, wanted) as store:
        await soon(lambda: store.has_user(name_of(POOL)) and store.health.users_read)

        assert set(server.client.acl_users()) == {"default", name_of(POOL), name_of(slow)}
        assert "no-such-command" in store.user_problem(name_of(OTHER)).message
        assert (store.health.problem, store.found_user(name_of(slow)).key_rules) == (None, "~old:*")
        wanted.decide(slow, {})
        await soon(lambda: name_of(slow) not in server.client.acl_users())


@pytest.mark.parametrize("address_follows", [True, False])
async def test_after_a_failover_behind_one_address_users_reach_the_new_primary(
    tmp_path, address_follows
):
    wanted, quick = WantedUsers(), ("--repl-diskless-sync-delay", "0")
    with (
        RedisServer(tmp_path / "old", *quick) as old,
        RedisServer(tmp_path / "new", *quick, "--replicaof", "127.0.0.1", str(old.port)) as new,
        Proxy(old.port) as proxy,
    ):
        until(lambda: new.client.info()["master_link_status"] == "up")
        async with running(f"redis://127.0.0.1:{proxy.port}", wanted) as store:
            wanted.decide(OTHER, {name_of(OTHER): USER})
            await soon(lambda: name_of(OTHER) in new.client.acl_users())

            old.client.execute_command("FAILOVER")
            await soon(lambda: new.client.info()["role"] == "master")
            if address_follows:  # as a Service's or a DNS name's does, with old connections kept
                proxy.lead_to(new.port)
                await soon(lambda: new.client.info()["run_id"] in store.health.server_ids)
            else:
                await soon(lambda: "is a replica of" in str(store.health.problem))
            wanted.decide(POOL, {name_of(POOL): USER})
            wanted.decide(OTHER, {})

            for node in (new, old):
                await soon(lambda n=node: set(n.client.acl_users()) == {"default", name_of(POOL)})
            assert (store.health.problem is None) == address_follows


def fill(server, command, *arguments):
    """Runs the command with 200 MiB, which never crosses the network, as its last argument."""
    server.client.setrange("huge", HUGE - 1, "x")
    script = "ARGV[#ARGV + 1] = redis.call('GET', 'huge') redis.call(unpack(ARGV))"
    server.client.eval(script, 0, command, *arguments)
    server.client.delete("huge")


HOSTILE = {
    "heartbeat": ("bullmq", "SET", "beat"),
    "lock": ("bullmq", "SET", "{queue}1:lock"),
    "counter": ("bullmq", "SET", "{queue}id"),
    "timestamp": ("bullmq", "HSET", "{queue}2", "timestamp"),
    "claim": ("adonis-queue", "HSET", "{queue}active", "1"),
}


@pytest.mark.parametrize("hostile", HOSTILE.values(), ids=HOSTILE)
async def test_a_huge_value_is_never_read(tmp_path, hostile):
    transport, *command = hostile
    with RedisServer(tmp_path) as server:
        if transport == "bullmq":
            server.client.lpush("q:active", 1)
            server.client.lpush("q:wait", 2)
        fill(server, *(part.format(queue="q:") for part in command))
        server.client.script_flush()
        server.client.config_resetstat()
        tracemalloc.start()
        async with running(server.url, transport=transport) as store:
            store.watch(
                POOL,
                Watch(database=0, queries=(Query("q:"),), heartbeat_keys=("beat",), resting=True),
            )
            seen = await soon(lambda: store.observation(POOL))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()

        assert (seen.queues["q:"].error, seen.queues["q:"].active) == (None, 1)
        assert seen.oversized == ({"beat": HUGE} if "beat" in command else {})
        assert peak < 8 * 2**20
        assert server.client.info("stats")["total_net_output_bytes"] < 2**20
        assert server.client.info("memory")["used_memory_vm_eval"] < 8 * 2**20


async def test_a_huge_job_id_is_its_own_pools_error(server, bus):
    if bus.transport == "bullmq":
        server.client.lpush(f"{bus.queue('a')}active", "x" * 2000)
    else:
        server.client.hset(f"{bus.queue('a')}active", "x" * 2000, "{}")
    bus.dispatch("b")
    async with running(server.url, transport=bus.transport) as store:
        for pool, name in ((POOL, "a"), (OTHER, "b")):
            store.watch(pool, Watch(database=0, queries=(Query(bus.queue(name)),), resting=True))
        bad, good = [await soon(lambda p=pool: store.observation(p)) for pool in (POOL, OTHER)]
    assert "a job's id is over 1024 bytes" in bad.queues[bus.queue("a")].error
    assert good.queues[bus.queue("b")].waiting == 1


async def test_only_so_many_holders_are_read(server):
    for number in range(300):
        server.client.lpush("q:active", number)
        server.client.set(f"q:{number}:lock", f"py-{number}:{10**12}:x")
    async with running(server.url) as store:
        store.watch(POOL, Watch(database=0, queries=(Query("q:"),), resting=True))
        reading = (await soon(lambda: store.observation(POOL))).queues["q:"]
    assert (reading.active, len(reading.holders)) == (300, 200)
    assert Holder("py-299", 10**12) in reading.holders


@pytest.mark.parametrize(
    ("server", "has_it"),
    [("redis-7", False), ("redis", True), ("valkey", True)],
    indirect=["server"],
)
async def test_a_client_may_name_its_library_on_a_server_that_has_the_command(server, has_it):
    wanted, engine = WantedUsers(), f"{PREFIX}engine_staging"
    wanted.decide(POOL, {name_of(POOL): USER})
    wanted.decide(Key("", "broker"), {engine: USER})
    async with running(server.url, wanted) as store:
        for name in (name_of(POOL), engine):
            await soon(lambda name=name: store.has_user(name))
            # redis-py sends CLIENT SETINFO as it connects, as ioredis does.
            with redis.Redis(
                port=server.port, username=name, password="secret", protocol=2
            ) as user:
                assert user.ping()
                (listed,) = (x for x in server.client.client_list() if x["user"] == name)
                assert bool(listed.get("lib-name")) == has_it
        surveys = calls(server, "config|get")
        await soon(lambda: calls(server, "config|get") > surveys + 1)
    assert (server.client.acl_log(), calls(server, "acl|setuser")) == ([], 2)


@pytest.mark.parametrize("server", ["redis-7"], indirect=True)
async def test_saved_users_may_name_their_library_once_the_server_is_upgraded(server):
    wanted = WantedUsers()
    wanted.decide(POOL, {name_of(POOL): USER})
    async with running(server.url, wanted):
        await soon(lambda: calls(server, "acl|save"))
        with server.away():
            server.program = tools.program("redis", "redis-server")
        await soon(lambda: "+client|setinfo" in str(server.client.acl_list()))


async def test_a_client_may_name_its_library_to_replicas_and_sentinels(tmp_path):
    wanted = WantedUsers()
    wanted.decide(POOL, {name_of(POOL): USER})
    with replicated(tmp_path, "secret") as (primary, replica, sentinels):
        url = f"redis+sentinel://default:secret@{','.join(sentinels)}/main"
        nodes = [redis.Redis.from_url(f"redis://:secret@{x}", protocol=2) for x in sentinels]
        async with running(url, wanted) as store:
            for node in (primary.client, replica.client, *nodes):
                await soon(lambda node=node: "+client|setinfo" in str(node.acl_list()))
            surveys = calls(primary, "config|get")
            await soon(lambda: calls(primary, "config|get") > surveys)
            assert store.health.node_problems == ()
        for node in nodes:
            node.close()
