"""Our BullMQ worker against the engine's Python SDK and its Node worker."""

import json
import time
import urllib.request
from collections import defaultdict
from contextlib import ExitStack
from statistics import median
from typing import NamedTuple

from rich.progress import track

from tests.benchmarks.contenders import node_worker, ours, previous_release, running, sdk
from tests.benchmarks.report import Report, percentile
from tests.support.bus import BullBus
from tests.support.release import PREVIOUS
from tests.support.waiting import until

ROUNDS, STARTS = 5, 21
NAMES = [f"step-{number}" for number in range(30)]
CONTENDERS = {"ours": ours, "node": node_worker, "sdk": sdk}


def task(name, number):
    ids = {"runId": f"r{number}", "seq": 0, "name": name, "stepId": f"r{number}:0"}
    return json.dumps({**ids, "group": name, "input": {"n": number}, "attempt": 1})


class Drain(NamedTuple):
    rate: float  # steps a second
    cpu_rate: float  # steps for each of the worker's CPU-seconds
    memory_mib: float
    redis_us: float  # of Redis's CPU time for a step, its network calls included


def redis_cpu_seconds(server):
    used = server.client.info("cpu")
    return used["used_cpu_sys"] + used["used_cpu_user"]


def drain(server, bus, contender, concurrency, count):
    """Works off a backlog that is queued in one moment."""
    server.client.flushall()
    with running(contender(server.port, "durable", concurrency, NAMES[:1])) as worker:
        bus.result(bus.dispatch(NAMES[0]))
        server.client.delete(bus.results_key)
        until(lambda: not bus.active(NAMES[0]))
        bus.flood(NAMES[0], (task(NAMES[0], number) for number in range(count)))
        until(bus.result_count, every=0.001)  # a worker that polls may be asleep
        cpu, redis_cpu = worker.cpu_seconds(), redis_cpu_seconds(server)
        began, done = time.perf_counter(), bus.result_count()
        until(lambda: bus.result_count() >= count, timeout=600)
        seconds, cpu = time.perf_counter() - began, worker.cpu_seconds() - cpu
        redis_cpu, memory = redis_cpu_seconds(server) - redis_cpu, worker.pss_mib()
        until(lambda: not bus.active(NAMES[0]))
    assert sorted(result["output"]["n"] for result in bus.results()) == list(range(count))
    steps = count - done
    return Drain(steps / seconds, steps / cpu, memory, 1e6 * redis_cpu / steps)


def round_trip_ms(bus, name):
    """From queuing a step to its result being queued."""
    marker = f"bull:{bus.prefix}-results:marker"
    bus.redis.delete(marker)
    began = time.perf_counter()
    bus.push(name, task(name, 0))
    while not bus.redis.bzpopmin(marker, 2):
        assert time.perf_counter() - began < 60
    return 1000 * (time.perf_counter() - began)


def start_ms(server, contender):
    server.client.flushall()
    bus, command = BullBus(server.client), contender(server.port, "durable", 1, NAMES[:1])
    bus.dispatch(NAMES[0])
    began = time.perf_counter()
    with running(command):
        assert bus.redis.bzpopmin("bull:durable-results:marker", 4)
        return 1000 * (time.perf_counter() - began)


def throughput(server, report):
    bus, runs = BullBus(server.client), defaultdict(list)
    sizes = {("sdk", 1): 600, ("sdk", 64): 1200, ("ours", 1): 4000, ("node", 1): 4000}
    for _ in track(range(ROUNDS), "Throughput"):
        for concurrency in (64, 1):
            for name, contender in CONTENDERS.items():
                count = sizes.get((name, concurrency), 20_000)
                runs[name, concurrency].append(drain(server, bus, contender, concurrency, count))

    def compare(measure, concurrency, column, peer, goal):
        mine, theirs = (
            [getattr(run, column) for run in runs[who, concurrency]] for who in ("ours", peer)
        )
        ratio = median(a / b for a, b in zip(mine, theirs, strict=True))
        figures = f"{median(mine):,.0f} against {median(theirs):,.0f}"
        report.add(
            f"{measure}, concurrency {concurrency}, to {peer}", figures, ratio, at_least=goal
        )

    compare("Steps a second", 64, "rate", "sdk", 25)
    compare("Steps a second", 64, "rate", "node", 3)
    compare("Steps a CPU-second", 64, "cpu_rate", "node", 4)
    compare("Steps a second", 1, "rate", "sdk", 6)
    compare("Steps a second", 1, "rate", "node", 1.05)

    usual, nodes = (
        Drain(*map(median, zip(*runs[who, 64], strict=True))) for who in ("ours", "node")
    )
    figures = f"node's is {nodes.redis_us:.0f}"
    report.add("Redis's µs a step, concurrency 64", figures, usual.redis_us, at_most=45)

    rate, _, memory, _ = drain(server, bus, ours, 64, 200_000)
    usual_rate, _, usual_memory, _ = usual
    report.add("Rate with 10 times the backlog", f"{rate:,.0f}", rate / usual_rate, at_least=0.95)
    figures = f"{memory:.1f} MiB against {usual_memory:.1f}"
    report.add("Memory with 10 times the backlog", figures, memory / usual_memory, at_most=1.05)


def pickup(server, report):
    server.client.flushall()
    buses = {name: BullBus(server.client, name) for name in ("ours", "node")}
    with ExitStack() as stack:
        for name, bus in buses.items():
            stack.enter_context(running(CONTENDERS[name](server.port, name, 1, NAMES)))
            for step in NAMES:
                round_trip_ms(bus, step)
        for measure, quiet, samples in (("when idle", 0, 600), ("after a minute's quiet", 60, 30)):
            time.sleep(quiet)
            times = defaultdict(list)
            for number in track(range(samples), f"Pickup {measure}"):
                for name, bus in buses.items():
                    time.sleep(0.02)
                    times[name].append(round_trip_ms(bus, NAMES[number % len(NAMES)]))
            mine, theirs = percentile(times["ours"], 0.99), percentile(times["node"], 0.99)
            figures = f"{mine:.1f} ms against {theirs:.1f}"
            report.add(f"p99 round trip {measure}, to node", figures, mine / theirs, at_most=1)


def start_up(server, report):
    for name, peer, goal in (("node", node_worker, 1), (PREVIOUS, previous_release, 0.7)):
        pairs = [(start_ms(server, ours), start_ms(server, peer)) for _ in range(STARTS)]
        figures = "{:.0f} ms against {:.0f}".format(*map(median, zip(*pairs, strict=True)))
        ratio = median(mine / theirs for mine, theirs in pairs)
        report.add(f"Start to first result, to {name}", figures, ratio, at_most=goal)


def footprint(server, report):
    for concurrency in (1, 1000):
        server.client.flushall()
        bus, before = BullBus(server.client), len(server.client.client_list())
        command = ours(server.port, "durable", concurrency, NAMES)
        with running(command) as worker:
            for name in NAMES:
                bus.flood(name, (task(name, number) for number in range(300)))
            until(lambda: bus.result_count() == 9000 and bus.listeners())  # noqa: B023
            port = next(str(part) for part in command if "--http-port" in str(part)).split("=")[1]
            urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").close()
            connections, memory = len(server.client.client_list()) - before, worker.pss_mib()
        measure = f"30 step names, concurrency {concurrency}"
        report.add(f"{measure}: connections", "", connections, at_most=5)
        report.add(f"{measure}: MiB PSS", "", memory, at_most=64)


def run(server):
    report = Report("The worker on BullMQ")
    for part in (throughput, start_up, footprint, pickup):
        part(server, report)
    report.show()
