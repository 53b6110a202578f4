"""What batches gain, and how much of a limit's allowance a backlog uses."""

import time
from bisect import bisect_left
from contextlib import ExitStack
from itertools import accumulate
from statistics import median

from tests.benchmarks import contenders
from tests.benchmarks.report import Report
from tests.benchmarks.worker import task
from tests.support.bus import BUSES
from tests.support.waiting import until

APP = "tests.benchmarks.flow_app:worker"


def workers(server, bus, name, count, concurrency):
    server.client.flushall()
    stack = ExitStack()
    for _ in range(count):
        command = contenders.ours(server.port, "durable", concurrency, [name], bus.transport, APP)
        stack.enter_context(contenders.running(command))
    until(lambda: len(bus.heartbeats(name)) >= count)
    return stack


def backlog(server, bus, name, steps, count=1, concurrency=1):
    """When each step began and ended."""
    with workers(server, bus, name, count, concurrency):
        bus.flood(name, (task(name, number) for number in range(steps)))
        until(lambda: bus.result_count() == steps, 120, every=0.2)
    return sorted(result["output"] for result in bus.results())


def per_second(spans):
    return len(spans) / (max(end for _, end in spans) - spans[0][0])


def lone_wait(server, bus, name):
    """Each step is queued as the one before it ends, when even a worker that polls is awake."""
    waits = []
    with workers(server, bus, name, 1, 1):
        for _ in range(21):
            queued = time.time()
            waits.append(bus.result(bus.dispatch(name))["output"][0] - queued)
    return median(waits)


def run(server):
    report = Report("Batches and limits")
    for transport, make_bus in BUSES.items():
        bus = make_bus(server.client)
        batched = per_second(backlog(server, bus, "batch", 1600))
        single = per_second(backlog(server, bus, "single", 50))
        figures = f"{batched:.0f} against {single:.1f} a second"
        report.add(f"{transport}: batches of 32, to none", figures, batched / single, at_least=18)
        extra = lone_wait(server, bus, "batch") - lone_wait(server, bus, "single")
        report.add(f"{transport}: a lone step's extra wait, ms", "", 1000 * extra, at_most=50)

        starts = [began for began, _ in backlog(server, bus, "rate", 1501, 3, 64)]
        most = max(bisect_left(starts, at + 1) - n for n, at in enumerate(starts))
        report.add(f"{transport}: most starts in a second", "of 100", most, at_most=100)
        used = 1500 / (starts[-1] - starts[0])
        report.add(f"{transport}: percent of the rate used", "", used, at_least=90)

        spans = backlog(server, bus, "concurrency", 2000, 3, 64)
        changes = sorted(each for began, end in spans for each in ((began, 1), (end, -1)))
        most = max(accumulate(change for _, change in changes))
        report.add(f"{transport}: most at once", "of 20", most, at_most=20)
        used = 100 * per_second(spans) * median(end - began for began, end in spans) / 20
        report.add(f"{transport}: percent of the concurrency used", "", used, at_least=90)
    report.show()
