"""A real worker on PostgreSQL."""

import re

import trustme

from tests.integration import test_limits
from tests.support.bus import AdonisBus, now_ms
from tests.support.postgres_bus import PostgresBus
from tests.support.postgres_server import WORKER_KEYS, PostgresServer, migrate, pgbouncer
from tests.support.waiting import throughout, until
from tests.support.workers import LEASE

NAMES = "echo,other,hold,hold2,nap,sleep"


def test_rows_that_are_not_jobs_are_kept_as_failed_and_hold_up_nothing(launch, bus):
    texts = [
        "not json",
        "",
        "{}",
        '{"payload": NaN}',
        "[1}",
        '{"payload":{"runId":5},"attempts":1e9}',
    ]
    for text in texts:
        bus.insert(bus.queue("echo"), text)
    bus.sql("UPDATE {jobs} SET score = NULL WHERE data = ''")
    run = bus.dispatch("echo", 1)
    launch("echo")

    assert bus.result(run)["output"] == 1
    until(lambda: len(bus.failed("echo")) == len(texts))
    assert sorted(text for text, _ in bus.failed("echo")) == sorted(texts)
    assert "is not JSON" in dict(bus.failed("echo"))["not json"]

    bus.sql("UPDATE {jobs} SET execute_at = %s WHERE status = 'failed'", now_ms() - 1)
    until(lambda: not bus.failed("echo"))


def test_a_table_whose_name_needs_quoting_is_served_and_the_apps_rows_are_never_touched(
    launch, bus, database
):
    database('CREATE SCHEMA "My App"')
    database.table = "My App.order; 100% 'jobs' %(x)s"
    migrate(database.admin_url, "jobs")  # Knex cannot make a table of such a name itself
    database('ALTER TABLE jobs SET SCHEMA "My App"')
    database(f'ALTER TABLE "My App".jobs RENAME TO "{database.table.partition(".")[2]}"')
    database('GRANT USAGE ON SCHEMA "My App" TO worker')
    database("GRANT SELECT, INSERT, UPDATE, DELETE ON {jobs} TO worker")
    database("ALTER TABLE {jobs} DROP error, DROP finished_at")
    for queue in ("default", "durable:tasks:echo2", "durable-b:tasks:echo"):
        for status in ("pending", "active", "delayed", "completed", "failed"):
            row = "%s, %s, %s, 'the app''s', 1, 'node', 1, 1"
            database(f"INSERT INTO {{jobs}} VALUES ({row})", status, queue, status)
    versions = (
        "SELECT xmin::text, xmax::text, * FROM {jobs} WHERE data = 'the app''s' ORDER BY 3, 4"
    )
    before = database(versions)
    bus.insert(bus.queue("echo"), "not json", job="pending")
    bus.insert(bus.queue("echo"), '{"payload":{"runId":"r","seq":0,"stepId":"r:0"}}', job="active")

    worker = launch("echo", jobs_table=database.table)
    assert bus.result(bus.dispatch("echo", "'); DROP TABLE x; --\\"))["output"].endswith("--\\")
    until(lambda: bus.count(bus.queue("echo"), "failed"))
    worker.signal()

    assert worker.exit_code() == 0
    assert database(versions) == before
    assert database("SELECT count(*) FROM queue_jobs") == [(0,)]


def test_workers_share_one_server_connection_through_pgbouncer(launch, bus, journal, postgres):
    with pgbouncer(postgres, connections=1) as port:
        workers = [launch("echo", port=port, concurrency=8, redis_url=None) for _ in range(2)]
        runs = [bus.dispatch("echo", number) for number in range(200)]
        until(lambda: bus.result_count() == 200 and len(bus.heartbeats("echo")) == 2)

        assert sorted(result["runId"] for result in bus.results()) == sorted(runs)
        assert journal.starts() == 200
        assert not any("warning" in worker.log for worker in workers)
        assert "no cancellations" in workers[0].log
        other_client = type(bus.sql)(postgres, "", bus.sql.worker_url(port))
        assert other_client("SHOW enable_seqscan") == [("on",)]
        other_client.close()


def test_a_limit_holds_through_pgbouncer(launch, bus, journal, postgres):
    with pgbouncer(postgres, connections=2) as port:
        for _ in range(2):
            launch("few", app="tests.apps.flow:worker", port=port, concurrency=8)
        for _ in range(30):
            bus.dispatch("few")
        until(lambda: bus.result_count() == 30)
    assert test_limits.most_at_once(journal) == 3


def test_it_uses_three_connections_and_outlasts_their_being_killed(launch, bus, journal, database):
    launch(NAMES, concurrency=50)
    run = bus.dispatch("hold")
    until(lambda: journal.starts() and bus.heartbeats() and bus.beats()())
    first = database.worker_connections()
    assert len(first) == 3

    database("SELECT pg_terminate_backend(pid) FROM unnest(%s::int[]) pid", first)
    launch("hold").ready()
    throughout(1.5 * LEASE, lambda: journal.starts() == 1)
    journal.open()

    assert bus.result(run)["status"] == "completed"


def test_a_crash_of_the_server_that_outlasts_the_lease_repeats_nothing(
    launch, bus, journal, postgres
):
    worker = launch("hold", concurrency=2)
    ends_during, ends_after = bus.dispatch("hold", "during"), bus.dispatch("hold")
    until(lambda: journal.starts() == 2)
    launch("hold").ready()

    with postgres.away():
        journal.open("during")
        until(lambda: not worker.is_ready)
        throughout(LEASE, lambda: worker.get("/healthz")[0] == 200)

    assert bus.result(ends_during)["status"] == "completed"
    throughout(1.5 * LEASE, lambda: journal.starts() == 2)
    journal.open()
    assert bus.result(ends_after)["status"] == "completed"


def test_with_too_few_connections_left_it_says_so_and_claims_only_what_it_can_renew(
    launch, bus, journal, database
):
    database(f"ALTER DATABASE {database.name} CONNECTION LIMIT 2")  # we have one
    run, worker = bus.dispatch("echo"), launch("echo")
    until(lambda: "too many connections" in worker.log)
    throughout(0.5, lambda: not worker.is_ready and bus.waiting("echo") == 1)

    database(f"ALTER DATABASE {database.name} CONNECTION LIMIT 4")
    assert bus.result(run)["status"] == "completed"


def test_a_missing_table_or_grant_is_named_and_waited_for(launch, bus, database):
    run = bus.dispatch("echo")
    database("REVOKE UPDATE, DELETE ON {jobs} FROM worker")
    lost, denied = launch("echo", jobs_table="jobs"), launch("echo", log_format="text")
    until(lambda: "there is no table" in lost.log and "GRANT" in denied.log)
    assert (lost.is_ready, denied.is_ready) == (False, False)

    database(re.search('GRANT .* TO "worker"', denied.log)[0])
    assert bus.result(run)["status"] == "completed"


def test_worker_keys_are_written_once_the_engine_has_made_their_table(launch, bus, database):
    database(f"ALTER TABLE {WORKER_KEYS} RENAME TO later")
    worker = launch("echo", instance_id="py-1")
    assert bus.result(bus.dispatch("echo"))["status"] == "completed"
    assert "warning" not in worker.log

    stale = [("durable-worker-heartbeat:echo:dead",), ("another-worker-heartbeat:echo:dead",)]
    database("INSERT INTO later VALUES (%s, '1', 1), (%s, '1', 1)", *stale[0], *stale[1])
    database(  # in one transaction, so that the keys are written by a connection that will last
        f"ALTER TABLE later RENAME TO {WORKER_KEYS}; SELECT pg_terminate_backend(pid) "
        f"FROM unnest(ARRAY{database.worker_connections()}::int[]) pid"
    )
    assert until(lambda: bus.descriptor("echo", "py-1"))["steps"] == ["echo"]
    assert bus.heartbeats("echo")[0]["status"]["concurrency"]["limit"] == 1

    worker.signal()
    assert worker.exit_code() == 0
    assert database(f"SELECT key FROM {WORKER_KEYS}") == stale[1:]
    left = database("SELECT id FROM {jobs} WHERE status = 'completed'")
    # These expire in seconds. The second is written only if the app takes 2 s to start.
    assert set(left) <= {("durable:durable-pools:beating:echo",), ("durable:starting:echo:py-1",)}


def test_a_worker_whose_queues_are_in_redis_writes_worker_keys_too(launch, bus, server, database):
    in_redis = AdonisBus(server.client, key_prefix="app:")
    launch("echo", redis_url=server.url, queue_adapter="redis", key_prefix="app:", instance_id="a")

    assert in_redis.result(in_redis.dispatch("echo", 1))["output"] == 1
    assert until(lambda: bus.descriptor("echo", "a"))["steps"] == ["echo"]
    assert database("SELECT id FROM {jobs}") == []


def test_the_servers_certificate_is_checked_against_the_ca_file(launch, tmp_path):
    for name in ("ours", "other"):
        (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / name)
    with PostgresServer(tls=authority) as server:
        bus = PostgresBus(server.new_database())
        url, run = bus.sql.worker_url(), bus.dispatch("echo")
        doubting = launch("echo", database_url=url, database_ca_file=tmp_path / "ours")
        until(lambda: "certificate verify failed" in doubting.log)
        launch("echo", database_url=url, database_ca_file=tmp_path / "other")
        assert bus.result(run)["status"] == "completed"
        bus.sql.close()
