"""Our worker on PostgreSQL against a Node worker on the real adapter."""

import time
from contextlib import closing
from statistics import median

from rich.progress import track

from tests.benchmarks import contenders
from tests.benchmarks.report import Report
from tests.benchmarks.worker import NAMES, ROUNDS, task
from tests.support.postgres_bus import PostgresBus
from tests.support.postgres_server import PostgresServer
from tests.support.waiting import until

STEP = NAMES[0]


def ours(database, *flags):
    program = contenders.environment("ours-postgres", ".[postgres]") / "durable-pools"
    where = "--transport=adonis-queue", f"--database-url={database.worker_url()}"
    what = "tests.benchmarks.ours:worker", "--concurrency=64", f"--steps={STEP}"
    return [program, "run", *what, *where, "--log-level=warning", *flags]


def node(database):
    return contenders.adonis_worker(database.worker_url(), "durable", 64, [STEP])


def rate(bus, contender, count):
    """Steps a second over the next `count` of a backlog."""
    bus.sql("DELETE FROM {jobs} WHERE queue <> %s OR status <> 'pending'", bus.queue(STEP))
    bus.sql("VACUUM ANALYZE {jobs}")
    bus.sql("CHECKPOINT")
    with contenders.running(contender(bus.sql)):
        before, began = until(bus.result_count, every=0.05), time.perf_counter()
        while (done := bus.result_count()) < count:
            time.sleep(0.25)
        seconds = time.perf_counter() - began
    outputs = [result["output"]["n"] for result in bus.results()]
    assert len(set(outputs)) == len(outputs)
    return (done - before) / seconds


def rates(server, backlog):
    """Node's and then ours, in a new database."""
    with closing(server.new_database()) as database:
        bus = PostgresBus(database)
        for at in range(0, backlog, 10_000):
            bus.flood(STEP, (task(STEP, number) for number in range(at, at + 10_000)))
        found = rate(bus, node, 3000), rate(bus, ours, 20_000)
        database("DROP TABLE {jobs}")
    return found


def throughput(server, report):
    rounds = [(*rates(server, 30_000), *rates(server, 10**6)) for _ in track(range(ROUNDS))]
    nodes, mine, nodes_long, mine_long = zip(*rounds, strict=True)
    for measure, these, those, goal in (
        ("Steps a second, concurrency 64, to node", mine, nodes, 7),
        ("The same with a backlog of a million", mine_long, nodes_long, 7),
        ("Ours with a million, to ours with 30,000", mine_long, mine, 1),
    ):
        ratio = median(a / b for a, b in zip(these, those, strict=True))
        report.add(
            measure, f"{median(these):,.0f} against {median(those):,.0f}", ratio, at_least=goal
        )


def large_result(server, report):
    """By how much the supervisor's peak memory rises, for a result of 16 MiB of small records."""
    with closing(server.new_database()) as database:
        bus = PostgresBus(database)
        with contenders.running(ours(database, "--steps=records")) as worker:
            bus.result(bus.dispatch("records", 1))
            before = worker.supervisors_peak_mib()
            bus.result(bus.dispatch("records", 16 * 2**20 // len('{"a":"b","c":"d"},')))
            rise = worker.supervisors_peak_mib() - before
    report.add(
        "Memory for a result of 16 MiB, to its size", f"{rise:.0f} MiB", rise / 16, at_most=10
    )


def run(_):
    report = Report("The worker on PostgreSQL")
    with PostgresServer(fsync="on") as server:
        throughput(server, report)
        large_result(server, report)
    report.show()
