"""What the manual's two ways of hiding the app's other jobs cost, on a large table."""

import time
from collections import defaultdict
from contextlib import closing
from statistics import median

from tests.benchmarks import contenders
from tests.benchmarks.postgres import STEP, ours
from tests.benchmarks.report import Report
from tests.benchmarks.worker import task
from tests.support.postgres_bus import PostgresBus
from tests.support.postgres_server import PostgresServer
from tests.support.waiting import until

ROUNDS = 3
BACKLOGS = 2000, 30_000
MOST_SECONDS = 4


def rate(bus, table, backlog):
    """Steps a second until the backlog has gone, or for MOST_SECONDS."""
    bus.sql("DELETE FROM {jobs} WHERE queue <> 'default'")
    bus.flood(STEP, (task(STEP, number) for number in range(backlog)))
    bus.sql("VACUUM ANALYZE {jobs}")
    with contenders.running(ours(bus.sql, f"--jobs-table={table}")):
        before, began = until(bus.result_count, every=0.02), time.perf_counter()
        done, seconds = before, 0
        while done < backlog and seconds < MOST_SECONDS:
            time.sleep(0.05)
            done, seconds = bus.result_count(), time.perf_counter() - began
    return (done - before) / seconds


def run(_):
    rates = defaultdict(list)
    with PostgresServer(fsync="on") as server, closing(server.new_database()) as database:
        bus = PostgresBus(database)
        database(
            "INSERT INTO {jobs} (id, queue, status, score, data) SELECT gen_random_uuid(), "
            "'default', 'pending', n, 'the app''s' FROM generate_series(1, 1000000) n"
        )
        tables = {"plain": "queue_jobs", "policy": database.isolate_with("CREATE POLICY")}
        tables["view"] = database.isolate_with("CREATE VIEW")
        database("GRANT SELECT, INSERT, UPDATE, DELETE ON {jobs} TO worker")
        for backlog in BACKLOGS * ROUNDS:
            for way, table in tables.items():
                switch = "ENABLE" if way == "policy" else "DISABLE"
                database(f"ALTER TABLE {{jobs}} {switch} ROW LEVEL SECURITY")
                rates[way, backlog].append(rate(bus, table, backlog))

    report = Report("Isolation on PostgreSQL, beside a million of the app's own jobs")
    for way in ("policy", "view"):
        for backlog in BACKLOGS:
            these, plain = rates[way, backlog], rates["plain", backlog]
            report.add(
                f"Steps a second with a {way} and a backlog of {backlog:,}, to none",
                f"{median(these):,.0f} against {median(plain):,.0f}",
                median(a / b for a, b in zip(these, plain, strict=True)),
                at_least=0.8,
            )
    report.show()
