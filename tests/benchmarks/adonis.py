"""Our adonis-queue worker against a Node worker on the real adapter."""

import time
from functools import partial
from statistics import median

from rich.progress import track

from tests.benchmarks import contenders
from tests.benchmarks.report import Report
from tests.benchmarks.worker import NAMES, ROUNDS, drain
from tests.support.bus import AdonisBus
from tests.support.waiting import until

ours = partial(contenders.ours, transport="adonis-queue")


def idle_commands(server, namespace):
    """A second, counting each command that a script runs too."""
    server.client.flushall()
    command = [*ours(server.port, "durable", 1, NAMES), f"--namespace={namespace}"]
    with contenders.running(command):
        until(server.client.dbsize)
        time.sleep(5)
        before = server.client.info("stats")["total_commands_processed"]
        time.sleep(20)
        return (server.client.info("stats")["total_commands_processed"] - before - 1) / 20


def run(server):
    report, bus = Report("The worker on adonis-queue"), AdonisBus(server.client)
    pairs = [
        [drain(server, bus, each, 64, 15_000).rate for each in (ours, contenders.adonis_worker)]
        for _ in track(range(ROUNDS), "Throughput")
    ]
    figures = "{:,.0f} against {:,.0f}".format(*map(median, zip(*pairs, strict=True)))
    ratio = median(mine / theirs for mine, theirs in pairs)
    report.add("Steps a second, concurrency 64, to node", figures, ratio, at_least=3)
    for namespace, kind in (("default", "no namespace"), ("staging", "both spellings")):
        rate = idle_commands(server, namespace)
        report.add(f"Idle commands a second, 30 names, {kind}", "", rate, at_most=10)
    report.show()
