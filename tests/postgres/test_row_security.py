"""Policies and views that hide jobs, by mistake or as the manual says."""

import re
from contextlib import suppress

import psycopg
import pytest

from durable_operator.model.objects import Key
from durable_operator.pools.observation import Watch
from durable_operator.stores.postgres.driver import PostgresDriver
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.postgres.errors import TableUnusable
from durable_pools.queues.readings import Query
from tests.integration.stores import claim, settle
from tests.integration.test_redis_store import POOL, soon
from tests.postgres.test_store import running
from tests.support.waiting import until

SWITCH_ON = "ALTER TABLE {jobs} ENABLE ROW LEVEL SECURITY"


def fix_in(message):
    return re.search(r"CREATE POLICY .* USING \((true|.*'\))\)", message)[0]


async def doctor(store):
    workers = Database.parse(store.bus.sql.worker_url())
    tried = await PostgresDriver(workers).try_login(workers, store.layout.address)
    (finding,) = tried["findings"]
    return finding


@pytest.mark.parametrize(
    "policy",
    [
        None,
        "TO operator USING (true)",
        "FOR SELECT USING (true)",
        "USING (current_setting('app.user', true) = 'owner')",
        "USING (starts_with(queue, 'another:')) WITH CHECK (true)",
    ],
)
async def test_the_worker_and_doctor_name_a_policy_that_fixes_it(store, database, policy):
    database(SWITCH_ON)
    if policy:
        database(f"CREATE POLICY the_apps ON {{jobs}} {policy}")
    queue = store.queue()
    with pytest.raises(TableUnusable, match="row-level security") as raised:
        await queue.check_access()
    verdict, message = await doctor(store)
    assert (verdict, fix_in(message)) == ("problem", fix_in(str(raised.value)))

    database(fix_in(message))

    await queue.check_access()
    assert (await doctor(store))[0] == "ok"
    assert database("SELECT count(*) FROM {jobs}") == [(0,)]


async def test_a_restrictive_policy_is_named(store, database):
    database(SWITCH_ON)
    database("CREATE POLICY everyone ON {jobs} USING (true)")
    database("CREATE POLICY keep_all ON {jobs} AS RESTRICTIVE FOR DELETE USING (false)")
    with pytest.raises(TableUnusable, match="restrictive policy keep_all"):
        await store.queue().check_access()


async def test_a_job_that_is_hidden_while_it_runs_is_not_taken_to_be_gone(store, database):
    store.bus.dispatch("a")
    queue = store.queue()
    (job,) = await claim(queue)
    database(SWITCH_ON)
    for call in (queue.renew([job]), settle(queue, store.result(job)), queue.sweep()):
        with pytest.raises(TableUnusable, match="CREATE POLICY"):
            await call


async def test_the_broker_names_a_policy_that_fixes_it(bus, database):
    database(SWITCH_ON)
    async with running(database) as operator:
        assert operator.health.problem.reason == "JobsHidden"
        database(fix_in(operator.health.problem.message))
        await soon(lambda: operator.health.problem is None)


async def test_one_hidden_namespace_is_a_warning_and_its_own_pools_problem(bus, database):
    database(SWITCH_ON)
    database("CREATE POLICY one ON {jobs} USING (split_part(queue, ':', 1) = 'durable')")
    pools = {POOL: bus.queue("a"), Key("shop", "hidden"): bus.under("durable-b").queue("a")}

    def errors():
        seen = filter(None, map(operator.observation, pools))
        return [bool(reading.error) for each in seen for reading in each.queues.values()]

    async with running(database) as operator:
        for pool, queue in pools.items():
            operator.watch(pool, Watch(database=0, queries=(Query(queue),)))
        (warning,) = await soon(lambda: operator.health.node_problems)
        assert (operator.health.problem, "IN ('durable-b')" in warning.message) == (None, True)
        await soon(lambda: errors() == [False, True])


@pytest.mark.parametrize("recipe", ["CREATE POLICY", "CREATE VIEW"])
async def test_under_the_manuals_recipes_steps_run_and_cannot_reach_the_apps_jobs(
    launch, bus, database, recipe
):
    bus.insert("default", "private")
    async with running(database) as operator:
        table_id = operator.health.server_ids
    table = database.isolate_with(recipe)

    launch("few", app="tests.apps.flow:worker", jobs_table=table)
    assert bus.result(bus.dispatch("few"))["status"] == "completed"
    async with running(database, jobs_table=table) as operator:
        assert (operator.health.problem, operator.health.server_ids) == (None, table_id)

    with psycopg.connect(database.worker_url(), autocommit=True) as step:
        # A plain view would let the planner try this cheaper condition on every row first.
        assert (
            step.execute(f"SELECT FROM {table} WHERE 1 / (data <> 'private')::int = 0").rowcount
            == 0
        )
        assert step.execute(f"DELETE FROM {table} WHERE queue = 'default'").rowcount == 0
        with pytest.raises(psycopg.Error, match="violates"):
            step.execute(f"INSERT INTO {table} VALUES ('forged', 'default', 'pending', '')")
        with suppress(psycopg.errors.InsufficientPrivilege):
            assert step.execute("SELECT FROM queue_jobs WHERE queue = 'default'").rowcount == 0


def test_a_view_of_another_prefix_is_named_and_waited_for(launch, bus, database):
    table = database.isolate_with("CREATE VIEW")
    worker = launch("echo", jobs_table=table, namespace="b")
    until(lambda: "hides the queues under durable-b" in worker.log)
    assert not worker.is_ready
