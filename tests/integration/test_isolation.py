"""The generated ACL rules, on each server that people run."""

from itertools import permutations

import pytest
import redis
import trustme

from durable_pools.queues.jobs import ClaimRequest
from durable_pools.queues.layouts import layout_of
from durable_pools.wire.limits import Limit
from durable_pools.wire.messages import Kind
from durable_pools.wire.names import Address
from tests.support.bus import BUSES
from tests.support.redis_server import RedisServer
from tests.support.sites import on_one_store, on_redis
from tests.support.waiting import until
from tests.support.workers import WorkerProcess

pytestmark = on_redis

every_server = pytest.mark.parametrize("server", ["redis-7", "redis", "valkey"], indirect=True)
NAMESPACES = ("default", "a", "a-b")


def layout_for(bus, namespace, partition="default"):
    plain = layout_of(Address(bus.transport, namespace=namespace, partition=partition))
    return layout_of(plain.kept_apart(None, None))


def log_in(server, name, rights):
    server.client.execute_command("ACL", "SETUSER", name, "reset", "on", ">x", *rights)
    return redis.Redis(port=server.port, username=name, password="x", protocol=2, driver_info=None)


def reaches(client, command):
    """Directly, or from a script that does not declare the key."""
    script = client.script_load("return redis.call(unpack(ARGV))")
    for attempt in (command, ("EVALSHA", script, 0, *command)):
        try:
            client.execute_command(*attempt)
        except redis.ResponseError as error:
            if any(word in str(error) for word in ("permission", "ACL", "can't")):
                continue
        return True
    return False


def uses(key):
    return [("HGET", key, "f"), ("HSET", key, "f", 1), ("DEL", key), ("ZRANGEBYSCORE", key, 0, 1)]


@every_server
def test_no_user_reaches_any_key_or_channel_of_its_neighbours(server, bus):
    users, commands = {}, {}
    for namespace in NAMESPACES:
        layout = layout_for(bus, namespace)
        pool = layout.worker_rights(["results", "b-results"], ["flow"])
        kinds = {"pool": pool, "tenant": pool | layout.tenant_rights()}
        kinds["engine"] = layout.engine_rights()
        users[namespace] = [log_in(server, f"{namespace}/{k}", r) for k, r in kinds.items()]
        names = {right.lstrip("%RW").replace("*", "1") for each in kinds.values() for right in each}
        keys = {name[1:].replace("[0-9]", "") for name in names if name[0] == "~"}
        commands[namespace] = [use for key in keys for use in uses(key)]
        commands[namespace] += [("PUBLISH", name[1:], "x") for name in names if name[0] == "&"]
        assert all(reaches(users[namespace][-1], command) for command in commands[namespace])

    for mine, theirs in permutations(NAMESPACES, 2):
        for user in users[mine]:
            assert [command for command in commands[theirs] if reaches(user, command)] == []
            with pytest.raises(redis.exceptions.NoPermissionError):
                user.execute_command("SUBSCRIBE", layout_for(bus, theirs).control_channel)


@every_server
def test_a_pool_reaches_no_other_pools_work_and_no_dangerous_command(server, bus):
    pool = log_in(server, "pool", layout_for(bus, "default").worker_rights(["a"], []))
    bus.push_to(bus.shared("results"), "{}")
    result = next(
        k for k in server.client.keys(f"{bus.shared('results')}*") if k.endswith((":1", "data"))
    )

    assert reaches(pool, ("HGET", f"{bus.queue('a')}data", "f"))
    forbidden = [use for group in ("a-b", "ab", "a@acme") for use in uses(f"{bus.queue(group)}1")]
    forbidden += [("HGETALL", result), ("SCAN", 0), ("KEYS", "*"), ("FLUSHALL",), ("FLUSHDB",)]
    assert [command for command in forbidden if reaches(pool, command)] == []
    for command in (("CONFIG", "GET", "*"), ("SCRIPT", "FLUSH"), ("ACL", "LIST"), ("SELECT", 1)):
        with pytest.raises(redis.exceptions.NoPermissionError):
            pool.execute_command(*command)


def test_an_engine_has_the_keys_and_the_commands_of_its_own_flow_control(server, bus):
    """These are what the Redis admission backends of both engines use."""
    engine = log_in(server, "engine", layout_for(bus, "a").engine_rights())
    script = "return redis.call(unpack(ARGV))"
    for command in (
        *(
            "SET inst:pod 1 PX 1000",
            "EXISTS inst:pod",
            "INCR q:seq",
            "GET q:seq",
            "PEXPIRE q:seq 9",
        ),
        *("HSET q:slots a pod", "HKEYS q:slots", "HGET q:slots a", "HDEL q:slots a"),
        *("ZADD q:waiters 0 a", "ZSCORE q:waiters a", "ZCARD q:waiters", "ZRANGE q:waiters 0 0"),
        *("ZRANGEBYSCORE q:waiters 0 0", "ZREM q:waiters a", "ZREMRANGEBYSCORE q:waiters 0 0"),
        "PUBLISH freed q",
    ):
        verb, key, *rest = command.split()
        engine.eval(script, 0, verb, f"durable-a:adm:{key}", *rest)
    engine.execute_command("SUBSCRIBE", "durable-a:adm:freed")
    assert server.client.acl_log() == []


@pytest.mark.parametrize("server", ["redis-7", "valkey"], indirect=True)
def test_a_workers_whole_life_needs_no_more_rights_on_other_servers(launch, bus, server, journal):
    """`launch` checks that ACL LOG is empty."""
    first = launch("hold,die,echo", max_stalls=1)
    assert bus.result(bus.dispatch("die", "exit"))["status"] == "failed"
    held = bus.dispatch("hold", priority=2)
    until(lambda: journal.starts(held))
    first.kill()
    server.client.script_flush()
    second = launch("hold,die,echo", max_stalls=1)
    until(lambda: journal.starts(held) == 2 and bus.listeners())
    bus.cancel(held)
    assert bus.result(held)["error"]["code"] == "cancelled"
    assert bus.result(bus.dispatch("echo", 1, delay_ms=100))["output"] == 1
    second.signal()
    assert second.exit_code() == 0


def test_tls_is_verified_against_a_bundle(tmp_path, journal):
    authority, stranger = trustme.CA(), trustme.CA()
    (bundle := tmp_path / "bundle").write_bytes(stranger.cert_pem.bytes())
    with RedisServer(tmp_path / "tls", tls=authority) as server:
        bus, url = BUSES["bullmq"](server.client), f"rediss://127.0.0.1:{server.tls_port}"
        run = bus.dispatch("echo", 1)
        settings = {"redis_url": url, "redis_ca_file": bundle, "steps": "echo"}
        worker = WorkerProcess("tests.apps.steps:worker", journal, settings)
        try:
            until(lambda: "certificate verify failed" in worker.log)
            assert not bus.results()
            bundle.write_bytes(stranger.cert_pem.bytes() + authority.cert_pem.bytes())
            assert bus.result(run)["output"] == 1
        finally:
            worker.kill()


@every_server
def test_a_pool_can_remove_nothing_from_a_queue_that_it_adds_to(server, bus):
    layout = layout_for(bus, "default")
    pool = log_in(server, "pool", layout.worker_rights(["a"], ["flow"]) | layout.tenant_rights())
    for name in ("results", "decisions", "start-run"):
        bus.push_to(bus.shared(name), "{}")
    removals = [
        *("DEL", "LPOP", "RPOP", "ZPOPMIN", "PEXPIRE 1", "SET x", "LTRIM 1 0", "LREM 0 1"),
        *("HDEL data", "ZREM 1", "ZREMRANGEBYRANK 0 -1", "ZREMRANGEBYSCORE -inf +inf"),
        f"RPOPLPUSH {bus.queue('a')}wait",
    ]
    commands = [
        (verb, key, *rest)
        for key in server.client.scan_iter()
        for verb, *rest in map(str.split, removals)
    ]
    reached = [command for command in commands if reaches(pool, command)]
    assert [each for each in reached if not (each[0] == "SET" and each[1].endswith(":id"))] == []


@every_server
def test_rules_with_quotes_and_brackets_in_the_prefix_can_be_saved_and_loaded(server, bus):
    layout = layout_of(Address(bus.transport, prefix='it\'s("odd")'))
    log_in(server, "held", layout.held_engine_rights(layout.engine_rights()))
    pool = log_in(server, "pool", layout.worker_rights(["a"], []))
    server.client.acl_save()
    server.client.acl_load()
    key = layout.queue(Kind.RESULT) + ("1" if bus.transport == "bullmq" else "data")
    assert (reaches(pool, ("HSET", key, "f", 1)), reaches(pool, ("DEL", key))) == (True, False)


@on_one_store
def test_a_worker_refuses_a_redis_that_evicts_jobs(launch, server, bus):
    server.client.config_set("maxmemory-policy", "allkeys-lru")
    bus.dispatch("echo")
    worker = launch("echo")
    assert (worker.exit_code() > 0, bus.waiting("echo")) == (True, 1)
    assert "maxmemory-policy allkeys-lru" in worker.log


async def test_no_key_of_a_limit_can_be_evicted(store, server):
    queue = store.queue(limit_scope=store.layout.limit_scope)
    request = ClaimRequest(store.a, 5, (Limit("api", concurrency=5, rate="2/h"),))
    for _ in range(5):
        store.bus.dispatch("a")
    (first,) = (await queue.exchange([], [request], 1)).jobs
    for key in server.client.keys(f"{store.layout.limit_scope}*"):
        server.client.expire(key, 1000)  # as a worker of 0.1.1 leaves them
    assert len((await queue.exchange([], [request], 5)).jobs) == 1
    await queue.renew([first])

    server.client.config_set("maxmemory-policy", "volatile-lru", "maxmemory", 1)
    until(lambda: not server.client.info("keyspace")["db0"]["expires"])
    server.client.config_set("maxmemory", 0)

    assert (await queue.exchange([], [request], 5)).jobs == []
