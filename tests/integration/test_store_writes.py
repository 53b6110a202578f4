"""A write that a store refuses is tried again, and is reported on the object that it concerns."""

from contextlib import contextmanager
from dataclasses import replace

import pytest

from durable_operator.model.objects import Key
from durable_operator.pools.observation import DeadWorkers, Direction
from durable_operator.stores.redis import node_users
from durable_operator.stores.wanted_users import WantedUsers
from durable_pools.queues.readings import Query
from durable_pools.wire.directives import Directives
from durable_pools.wire.limits import LimitOverride
from tests.integration.stores import claim
from tests.integration.test_placeholders import AT_ZERO
from tests.integration.test_redis_store import OTHER, POOL, PREFIX, USER, name_of, running, soon
from tests.postgres.test_store import running as running_on_postgres
from tests.support.redis_server import RedisServer
from tests.support.sites import on_redis

LIMITED = Directives(limits=(LimitOverride("api", concurrency=1),))
LIMITED_TEXT = LIMITED.to_wire().decode()


def direct(store, pool, directives):
    store.direct(pool, Direction(database=0, keys=frozenset([pool.name]), directives=directives))


def login(server, *rules):
    server.client.execute_command("ACL", "SETUSER", "operator", "reset", "on", ">x", *rules)
    return server.url.replace("//", "//operator:x@")


@contextmanager
def full(server):
    server.client.config_set("maxmemory", 1)
    yield
    server.client.config_set("maxmemory", 0)


@contextmanager
def without_replicas(server):
    server.client.config_set("min-replicas-to-write", 1)
    yield
    server.client.config_set("min-replicas-to-write", 0)


@contextmanager
def without_the_key(server):
    login(server, "+@all", "~other")
    yield
    login(server, "+@all", "~*")


@pytest.mark.parametrize(
    ("fault", "words"), [(full, "OOM"), (without_replicas, "NOREPL"), (without_the_key, "NOPERM")]
)
async def test_a_removed_limit_goes_once_redis_takes_the_write(server, fault, words):
    async with running(login(server, "+@all", "~*")) as store:
        direct(store, POOL, LIMITED)
        await soon(lambda: server.client.hget("pool", "json") == LIMITED_TEXT)
        with fault(server):
            direct(store, POOL, Directives())
            direct(store, OTHER, Directives())
            problem = await soon(lambda: store.write_problem(POOL))
            assert (problem.reason, words in problem.message) == ("StoreWriteFailed", True)
            assert (store.write_problem(OTHER), store.health.problem) == (None, None)
        await soon(lambda: server.client.hget("pool", "json") == "{}")
        await soon(lambda: store.write_problem(POOL) is None)


async def test_a_read_only_login_is_reported_only_where_there_is_something_to_write(
    server,
):
    async with running(login(server, "+@all", "~bull:*")) as store:
        awake, with_images = Key(POOL.namespace, "awake"), Directives(images={"pool-1": "shop:1"})
        direct(store, OTHER, Directives())
        direct(store, awake, with_images)
        direct(store, POOL, LIMITED)
        await soon(lambda: store.write_problem(POOL))
        assert (store.write_problem(OTHER), store.write_problem(awake)) == (None, None)
        direct(store, POOL, with_images)
        await soon(lambda: store.write_problem(POOL) is None)


@pytest.mark.parametrize("code", ["raise_exception", "disk_full"])
async def test_a_removed_limit_goes_once_postgres_takes_the_write(database, code):
    def limited():
        return {name for (name,) in database("SELECT id FROM {jobs} WHERE data LIKE '%%api%%'")}

    async with running_on_postgres(database) as store:
        direct(store, POOL, LIMITED)
        await soon(lambda: limited() == {"pool"})
        database(
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS "
            f"$$ BEGIN RAISE 'no room' USING ERRCODE = '{code}'; END $$"
        )
        database(
            "CREATE TRIGGER refuse BEFORE INSERT OR UPDATE ON {jobs} FOR EACH ROW "
            "WHEN (NEW.id = 'pool') EXECUTE FUNCTION refuse()"
        )
        direct(store, POOL, Directives())
        if code == "raise_exception":  # which, unlike a full disk, may be about one row
            direct(store, OTHER, LIMITED)
            await soon(lambda: "other" in limited())
        assert "no room" in (await soon(lambda: store.write_problem(POOL))).message
        assert store.write_problem(OTHER) is None

        database("DROP TRIGGER refuse ON {jobs}")
        await soon(lambda: "pool" not in limited() and store.write_problem(POOL) is None)


async def test_placeholders_are_written_and_removed_once_redis_allows_it(server):
    key = AT_ZERO.placeholders[0].heartbeat_key
    async with running(server.url) as store:
        with full(server):
            store.watch(POOL, AT_ZERO)
            assert "workflows" in (await soon(lambda: store.write_problem(POOL))).message
        await soon(lambda: server.client.exists(key) and store.write_problem(POOL) is None)

        with without_replicas(server):
            store.watch(POOL, None)
            await soon(lambda: "errorstat_NOREPLICAS" in server.client.info("errorstats"))
        await soon(lambda: not server.client.exists(key))


@on_redis
async def test_a_requeue_that_keeps_failing_is_reported_while_it_is_wanted(store, bus, server):
    bus.dispatch("a")
    await claim(store.queue())
    (reading,) = await store.observer().read([Query(store.a)])
    dead = DeadWorkers(
        holders=frozenset(reading.holders),
        database=0,
        queues=(store.a,),
        max_stalls=None,
        limit_scope=store.layout.limit_scope,
    )
    async with running(server.url, transport=bus.transport) as operator:
        with without_replicas(server):
            for pool in (POOL, OTHER):
                operator.requeue(pool, dead)
            await soon(lambda: operator.write_problem(POOL) and operator.write_problem(OTHER))
            operator.requeue(OTHER, None)
            assert operator.write_problem(OTHER) is None
        await soon(lambda: bus.waiting("a") == 1 and operator.write_problem(POOL) is None)


async def test_users_that_cannot_be_saved_are_the_brokers_warning_until_they_are(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(node_users, "_SAVE_PAUSE_FACTOR", 0)  # or one slow try delays the next
    (folder := tmp_path / "users").mkdir()
    (users := folder / "users.acl").touch()
    wanted = WantedUsers()
    wanted.decide(POOL, {name_of(POOL): USER})
    with RedisServer(tmp_path / "redis", "--aclfile", str(users)) as server:
        folder.rename(tmp_path / "away")
        async with running(server.url, wanted) as store:
            (warning,) = await soon(lambda: store.health and store.health.node_problems)
            assert warning.reason == "UsersNotPersisted"
            (tmp_path / "away").rename(folder)
            await soon(lambda: name_of(POOL) in users.read_text())
            await soon(lambda: not store.health.node_problems)


async def test_an_engines_user_that_is_refused_is_the_brokers_warning(server):
    wanted, broker, name = WantedUsers(), Key("", "broker"), f"{PREFIX}engine_staging"
    wanted.decide(broker, {name: replace(USER, rights=("+no-such-command",))})
    async with running(server.url, wanted) as store:
        (warning,) = await soon(lambda: store.health and store.health.node_problems)
        assert (warning.reason, name in warning.message) == ("StoreWriteFailed", True)
        wanted.decide(broker, {name: USER})
        await soon(lambda: not store.health.node_problems)
