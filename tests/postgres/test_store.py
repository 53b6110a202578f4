"""The operator's side of a real PostgreSQL."""

import asyncio
import re
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from unittest.mock import Mock

import pytest

from durable_operator.model.objects import Key
from durable_operator.pools.observation import DeadWorkers, Direction, Watch
from durable_operator.stores.factory import make_store
from durable_operator.stores.store import StoreSettings
from durable_operator.stores.wanted_users import WantedUsers
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.readings import LimitQuery, Query
from durable_pools.wire.directives import Directives
from durable_pools.wire.limits import LimitOverride
from tests.integration.stores import claim
from tests.integration.test_redis_store import POOL, soon
from tests.support.bus import now_ms


@asynccontextmanager
async def running(database, login="operator:secret", host="127.0.0.1", **changes):
    url = database.server.url(database.name, login).replace("127.0.0.1", host)
    settings = StoreSettings(
        broker="broker",
        endpoint=replace(Database.parse(url), **changes),
        transport="adonis-queue",
        user_prefix=None,
    )
    store = make_store(settings, Mock(), WantedUsers(), lambda: True)
    task = asyncio.create_task(store.run())
    try:
        await soon(lambda: store.health)
        yield store
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


def waiting(operator, pool=POOL):
    seen = operator.observation(pool)
    return seen and [each.waiting for each in seen.queues.values()]


async def test_of_many_sleeping_pools_the_one_with_a_job_is_seen_even_after_a_crash(bus, database):
    pools = [Key("shop", f"p{number}") for number in range(50)]
    async with running(database) as operator:
        for pool in pools:
            operator.watch(
                pool, Watch(database=0, queries=(Query(bus.queue(pool.name)),), resting=True)
            )
        await soon(lambda: all(waiting(operator, pool) == [0] for pool in pools))
        with database.server.away():
            await soon(lambda: operator.health.problem)
            assert operator.health.problem.reason == "BrokerUnreachable"

        bus.dispatch("p7")

        expected = [[int(pool.name == "p7")] for pool in pools]
        await soon(lambda: [waiting(operator, pool) for pool in pools] == expected)
        await soon(lambda: operator.health.problem is None)


@pytest.mark.parametrize(
    ("fault", "login", "reason", "words"),
    [
        ("SELECT", "operator:wrong", "BrokerAuthFailed", "spec.postgres.credentialsSecretRef"),
        ("DROP TABLE {jobs}", "operator:secret", "TableMissing", "migration"),
        ("ALTER TABLE {jobs} DROP score", "operator:secret", "TableMissing", "db transports"),
        ("REVOKE ALL ON {jobs} FROM operator", "operator:secret", "GrantMissing", "GRANT SELECT, "),
    ],
)
async def test_a_fault_is_named_with_its_fix(database, fault, login, reason, words):
    database(fault)
    async with running(database, login) as operator:
        assert operator.health.problem.reason == reason
        assert words in operator.health.problem.message


async def test_the_grant_that_it_prints_fixes_the_broker(database):
    database("REVOKE INSERT ON {jobs} FROM operator")
    async with running(database) as operator:
        database(re.search("GRANT .*", operator.health.problem.message)[0])
        await soon(lambda: operator.health.problem is None)


async def test_a_table_that_is_not_vacuumed_is_noticed(database):
    async with running(database) as operator:
        assert (operator.health.facts.vacuumed, operator.health.facts.persistent) == (True, False)
        database("ALTER TABLE {jobs} SET (autovacuum_enabled = off, fillfactor = 50)")
        await soon(lambda: operator.health.facts.vacuumed is False)


async def test_two_addresses_of_one_table_have_one_id_and_another_table_has_another(database):
    database("CREATE TABLE other (LIKE {jobs})")
    ids = []
    for options in ({}, {"host": "localhost"}, {"jobs_table": "other"}):
        async with running(database, **options) as operator:
            ids.append(operator.health.server_ids)
    assert ids[0] == ids[1] != ids[2]


async def test_it_passes_on_a_limit_reads_its_use_and_takes_it_back(launch, store, bus, database):
    layout, limit = store.layout, LimitOverride("api", steps=("hold",), rate="2/h")
    key = layout.directives_key(["hold"])
    watch = Watch(
        database=0,
        queries=(Query(bus.queue("hold")),),
        limits=(LimitQuery(layout.limit_scope, limit),),
    )

    def use():
        seen = operator.observation(POOL)
        return seen and [(x.running, x.used, bool(x.holding_back)) for x in seen.limits.values()]

    def documents():
        return database("SELECT id FROM {jobs} WHERE id LIKE '%directives'")

    async with running(database) as operator:
        operator.watch(POOL, watch)
        operator.direct(
            POOL,
            Direction(database=0, keys=frozenset([key]), directives=Directives(limits=(limit,))),
        )
        await soon(documents)
        launch("hold", concurrency=4)
        for _ in range(3):
            bus.dispatch("hold")
        await soon(lambda: use() == [(2, 2, True)])

        keys = frozenset([key, layout.directives_key(["never-written"])])
        operator.direct(POOL, Direction(database=0, keys=keys, directives=Directives()))

        await soon(lambda: bus.active("hold") == 3)
        assert documents() == [(key,)]


async def test_a_dead_pods_jobs_are_requeued_at_once(store, bus, database):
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
    async with running(database) as operator:
        operator.requeue(POOL, dead)
        await soon(lambda: bus.waiting("a") == 1)
    assert bus.stalls("a") == 1


async def test_a_long_backlog_is_counted_less_often(bus, database):
    bus.flood("a", ["{}"] * 40_000)
    async with running(database) as operator:
        asked, seen = time.time(), None
        operator.watch(POOL, Watch(database=0, queries=(Query(bus.queue("a")),)))
        for _ in range(3):
            await soon(lambda before=seen: operator.observation(POOL) not in (None, before))
            seen = operator.observation(POOL)
        # A reading is dated by its end, so a slow one would shorten the gap to the next.
        assert seen.at - asked > 4  # a short backlog's third reading comes within 3 s


async def test_directives_expire_only_once_no_pool_wants_them(database):
    def days_left():
        rows = database("SELECT acquired_at FROM {jobs}")
        return [round((at - now_ms()) / 86_400_000) for (at,) in rows]

    limited = Directives(limits=(LimitOverride("api", concurrency=1),))
    async with running(database) as operator:
        operator.direct(
            POOL, Direction(database=0, keys=frozenset(["durable:key"]), directives=limited)
        )
        await soon(lambda: days_left() == [36_500])
        operator.direct(POOL, None)
        await soon(lambda: days_left() == [1])
