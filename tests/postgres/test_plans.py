"""No query reads a backlog, whatever the planner believes about the table.

It counts the rows that each one reads, which does not depend on the machine's speed.
"""

import re
from collections import Counter
from contextlib import AsyncExitStack, closing

import pytest

from durable_pools import Limit
from durable_pools.queues.checkpoints import CheckpointRequests, CheckpointWrite, key_of
from durable_pools.queues.failures import Label
from durable_pools.queues.jobs import (
    Action,
    ClaimRequest,
    LimitUpdates,
    Message,
    Permits,
    ResumeRequest,
    Settlement,
)
from durable_pools.queues.postgres import connection, sql
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.readings import Query
from durable_pools.queues.search import find_steps
from durable_pools.wire.control import Ending
from durable_pools.wire.messages import Kind
from tests.integration.stores import OPTIONS, Store, claim, settle
from tests.support.postgres_bus import PostgresBus
from tests.support.postgres_server import PostgresServer
from tests.support.sites import PostgresSite

BACKLOG = 6000
TASK = '{"runId":"r","seq":0,"stepId":"s"}'
ROWS_READ = (
    "(SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class "
    "WHERE relname LIKE 'queue_jobs%%' AND relkind IN ('r', 'i'))"
)


def burst(bus):
    bus.flood("a", [TASK] * BACKLOG)
    bus.flood("of-another-pool", [TASK] * BACKLOG)


def never_analyzed(bus):
    burst(bus)


def analyzed_when_empty(bus):
    bus.sql("VACUUM ANALYZE {jobs}")
    burst(bus)


def analyzed_with_only_the_apps_rows(bus):
    bus.flood("the-apps", [TASK] * 50)
    bus.sql("UPDATE {jobs} SET status = 'completed'")
    bus.sql("ANALYZE {jobs}")
    burst(bus)


def vacuumed_with_one_row_on_the_last_page(bus):
    burst(bus)
    bus.sql("DELETE FROM {jobs} WHERE ctid < (SELECT max(ctid) FROM {jobs})")
    bus.sql("VACUUM ANALYZE {jobs}")
    burst(bus)


def vacuumed_with_no_row_and_every_page(bus):
    burst(bus)
    bus.sql("DELETE FROM {jobs}")
    bus.sql("VACUUM (ANALYZE, TRUNCATE false) {jobs}")
    burst(bus)


def fresh(bus):
    burst(bus)
    bus.sql("VACUUM ANALYZE {jobs}")


@pytest.fixture(scope="module")
def oldest():
    with PostgresServer(group="postgres-14") as server:
        yield server


@pytest.fixture(params=["postgres", "oldest"])
async def store(request, server):
    with closing(request.getfixturevalue(request.param).new_database()) as database:
        async with AsyncExitStack() as stack:
            yield Store(PostgresSite(PostgresBus(database, server.client), server), stack)


def log_rows_read(monkeypatch, database):
    """After each query on the jobs table, the server logs its name and the rows that it read."""

    def counted(name, table):
        text = sql.source(name, table)
        if not (table and table in text):
            return text
        before = f"PERFORM set_config('test.before', {ROWS_READ}::text, true)"
        rows = f"{ROWS_READ} - current_setting('test.before')::bigint"
        after = f"RAISE LOG '{database.name} {name} read %%', {rows}"
        return f"DO $$BEGIN {before}; END$$; {text}; DO $$BEGIN {after}; END$$"

    monkeypatch.setattr(connection, "source", counted)


async def use_leases(store):
    queue = store.queue(max_stalls=5)
    await queue.check_access()
    await queue.send([Message(Kind.TASK, store.b, b'"%b"' % (b"x" * 2**18))])
    await queue.exchange([], [ClaimRequest(store.b, 1)], 1)
    jobs = await claim(queue, 12)
    key = key_of(store.a, "s")
    await queue.renew(jobs, CheckpointRequests([CheckpointWrite(0, key, b"1")], [key], [key]))
    store.bus.expire_lease("a", jobs[0].id)
    await queue.sweep()
    actions = zip(jobs[1:], [*Action] * 2, strict=False)
    await settle(queue, *(Settlement(action, job, reason="why") for job, action in actions))
    await queue.exchange([], [], 0, [Message(Kind.STEP_EVENT, store.a, b"{}")])
    await queue.wait([store.a, store.b])


async def use_limits(store):
    limits = (Limit("api", concurrency=9),)
    queue = store.queue("py-2", limit_scope=store.layout.limit_scope)
    jobs = (await queue.exchange([], [ClaimRequest(store.a, 4, limits)], 4)).jobs
    await queue.renew(jobs)
    permits = [Permits(job.lease, job.permits) for job in jobs]
    updates = LimitUpdates(started=permits, returned=permits[:2], kept=permits[2:])
    await queue.exchange([], [ResumeRequest(store.a, tuple(jobs[:2]), limits)], 0, (), updates)
    await queue.release_unknown(jobs[:2])
    (reading,) = await store.observer().read([Query(store.a)])
    for holder in reading.holders:
        await queue.requeue_jobs_of(holder)


async def use_fairness(store):
    store.bus.flood("b", [TASK] * 20)
    queue = store.queue("py-3", fair_by={store.b: ("customer",)})
    await queue.exchange([], [ClaimRequest(store.b, 4)], 4)
    await queue.sweep()


async def use_the_rest(store):
    presence, backend = store.presence(), store.site.backend(None, None)
    await presence.advertise({"a": b"{}"}, b"{}")
    await presence.beat([b"{}"])
    backlog, queues = presence.backlog, [store.b]
    await backlog.record(queues, {"ended": Ending.from_score(2), "started": None})
    await backlog.ended_runs(store.b)
    await backlog.tidy(queues)
    await backlog.take_turn([store.a], 10)
    await backlog.starts(store.a, [b"one", b"two"])
    await backlog.first(store.a)
    inspector, feed = backend.inspector(), backend.tenant_feed(OPTIONS, "acme")
    await inspector.groups()
    await inspector.heartbeats()
    await find_steps(inspector.finder, [store.a], "another")
    label = Label(10**12, *["0" * 8] * 3, 2, store.a)
    await backlog.failures.put([(label, b"{}")], 60_000)
    await backlog.failures.get(await backlog.failures.labels([store.a]))
    await backlog.failures.remove([label])
    await inspector.close()
    await feed.open()
    await feed.close()
    await presence.withdraw(["a"])
    as_worker = Database.parse(store.bus.sql.worker_url())
    async with connection.PostgresConnection(as_worker) as own:
        values = {"id": "trial", "queues": [store.a]}
        names = "try_adding", "try_claiming", "try_removing"
        await own.dry_run([connection.Statement(name, values) for name in names])


def queries_on_the_table():
    """Without those that are only parts of others."""
    queries = sql._queries()
    parts = set(re.findall(r"\{(\w+)\}", " ".join(queries.values())))
    return {name for name in queries.keys() - parts if "TABLE!" in sql.source(name, "TABLE!")}


@pytest.mark.parametrize(
    "statistics",
    [
        never_analyzed,
        analyzed_when_empty,
        analyzed_with_only_the_apps_rows,
        vacuumed_with_one_row_on_the_last_page,
        vacuumed_with_no_row_and_every_page,
        fresh,
    ],
)
async def test_no_query_reads_the_backlog(store, statistics, monkeypatch):
    database = store.bus.sql
    database("ALTER TABLE {jobs} SET (autovacuum_enabled = false)")
    statistics(store.bus)
    log_rows_read(monkeypatch, database)

    for use in (use_leases, use_limits, use_fairness, use_the_rest):
        await use(store)

    most = Counter()
    for name, rows in re.findall(rf"LOG: +{database.name} (\w+) read (\d+)", database.server.log):
        most[name] = max(most[name], int(rows))
    assert most.keys() == queries_on_the_table()
    for reads_its_own_queue in ("observe", "search"):
        assert BACKLOG - 50 < most.pop(reads_its_own_queue) < BACKLOG + 500
    assert {name: rows for name, rows in most.items() if rows > 300} == {}
