"""Our autoscaler, under idleTimeout: auto, against the best simple rule chosen with hindsight."""

import math
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean

from durable_operator.plugin.trace_file import read_trace
from durable_operator.scaling.simulator.ours import replay
from durable_operator.scaling.simulator.world import Setup
from tests.benchmarks.hindsight import baseline
from tests.support.traffic import BURSTY, Traffic, held_back


def compare(traffic):
    began = time.process_time()
    ours = replay(traffic.steps, traffic.setup, traffic.target, None)
    took = time.process_time() - began
    setup = traffic.setup
    return ours, took, baseline(traffic.steps, setup.concurrency, setup.start_time, traffic.target)


def run(_server):
    bursty = read_trace(BURSTY)
    settings = ((5, 5), (5, 10), (15, 10))
    cases = [
        ("Bursty", Traffic(bursty, wait, Setup(concurrency=4, start_time=start, max_replicas=100)))
        for start, wait in settings
    ]
    cases += held_back()
    print("| Trace | Slots | Pod start | Target | p95 | Pod-seconds | Baseline | Ratio | Took |")
    ratios = []
    with ProcessPoolExecutor() as pool:
        results = pool.map(compare, [traffic for _, traffic in cases])
        for (name, traffic), (ours, took, best) in zip(cases, results, strict=True):
            ratios += [ours.pod_seconds / best] if best < math.inf else []
            print(
                f"| {name} | {traffic.setup.concurrency} | {traffic.setup.start_time} s "
                f"| {traffic.target} s | {ours.wait(95):.1f} s | {ours.pod_seconds:,.0f} "
                f"| {best:,.0f} | {ours.pod_seconds / best:.2f} | {took:.0f} s |",
                flush=True,
            )
    print(
        f"Geometric mean {geometric_mean(ratios):.3f} (goal 1.05), worst {max(ratios):.2f} (1.25)"
    )
