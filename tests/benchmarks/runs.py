"""What it costs to follow a run: the log's lines about each step, and a search of a long queue."""

import asyncio
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

import psutil

from durable_pools.queues.search import find_steps
from tests.benchmarks.report import Report
from tests.benchmarks.worker import NAMES, task
from tests.cluster.tools import ROOT
from tests.support.bus import BUSES, BullBus
from tests.support.postgres_bus import PostgresBus
from tests.support.postgres_server import PostgresServer
from tests.support.sites import PostgresSite, RedisSite
from tests.support.waiting import until

ROUNDS = 15
BACKLOG = 100_000


def start_worker(stack, server, level, concurrency):
    """Its log goes through a pipe, as a container's does. The prefix is the level."""
    reader = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    stack.enter_context(reader)
    command = Path(sys.executable).with_name("durable-pools"), "run", "tests.benchmarks.ours:worker"
    flags = f"--redis-url={server.url}", f"--prefix={level}", f"--log-level={level}"
    more = f"--steps={NAMES[0]}", f"--concurrency={concurrency}"
    worker = subprocess.Popen([*command, *flags, *more], cwd=ROOT, stderr=reader.stdin)
    stack.enter_context(worker)
    stack.callback(worker.terminate)
    return psutil.Process(worker.pid)


def cpu_ns(worker):
    """The scheduler's own count, which is finer than a process's ticks. Only on Linux."""
    stats = (Path(f"/proc/{each.pid}/schedstat") for each in (worker, *worker.children()))
    return sum(int(each.read_text().split()[0]) for each in stats)


def step_log(server, report, concurrency, count):
    """Both workers run at the same time, so whatever disturbs one disturbs the other."""
    buses = {level: BullBus(server.client, level) for level in ("info", "warning")}
    rounds = []
    with ExitStack() as stack:
        workers = {level: start_worker(stack, server, level, concurrency) for level in buses}
        for number in range(ROUNDS + 1):
            server.client.flushall()
            for level in sorted(buses, reverse=bool(number % 2)):
                workers[level].suspend()
                buses[level].flood(NAMES[0], (task(NAMES[0], n) for n in range(count)))
            before = {level: cpu_ns(worker) for level, worker in workers.items()}
            for worker in workers.values():
                worker.resume()
            until(lambda: all(bus.result_count() == count for bus in buses.values()), 300)
            rounds.append([(cpu_ns(workers[x]) - before[x]) / count / 1000 for x in buses])
    del rounds[0]  # in which they started
    figures = "{:.1f} µs against {:.1f}".format(*map(median, zip(*rounds, strict=True)))
    ratio = median(logged / unlogged for logged, unlogged in rounds)
    measure = f"CPU time of a no-op step with its log lines, concurrency {concurrency}"
    report.add(measure, figures, ratio, at_most=1.05)


async def search(site, name, report):
    bus = site.bus
    bus.flood("a", (bus.task("a", {"text": "x" * 200}, f"run-{n}") for n in range(BACKLOG)))
    site.server.client.config_set("slowlog-log-slower-than", 100)
    site.server.client.config_set("slowlog-max-len", 10_000)
    site.server.client.slowlog_reset()
    inspector = site.backend(None, None).inspector()
    began = time.perf_counter()
    answer = await find_steps(inspector.finder, [site.layout.task_queue("a")], "run-77777")
    seconds = time.perf_counter() - began
    await inspector.close()
    assert (len(answer.steps), answer.gaps) == (1, [])
    calls = [
        x["duration"] / 1000 for x in site.server.client.slowlog_get(-1) if b"EVAL" in x["command"]
    ]
    figures = (
        f"{len(calls)} calls, median {median(calls):.1f} ms, longest {max(calls):.1f}"
        if calls
        else ""
    )
    report.add(f"Seconds to search {BACKLOG:,} jobs on {name}", figures, seconds, at_most=1.5)


def run(server):
    report = Report("Following a run")
    step_log(server, report, 64, 10_000)
    step_log(server, report, 1, 1000)
    for name, kind in BUSES.items():
        server.client.flushall()
        asyncio.run(search(RedisSite(kind(server.client), server), name, report))
    with PostgresServer() as postgres, closing(postgres.new_database()) as database:
        asyncio.run(
            search(PostgresSite(PostgresBus(database, server.client), server), "postgres", report)
        )
    report.show()
