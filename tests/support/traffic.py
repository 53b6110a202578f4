"""Traces for the autoscaler. All but the first are made up, from a seed."""

import random
from dataclasses import dataclass

from durable_operator.plugin.trace import read_trace
from durable_operator.scaling.simulator.world import Setup, Step
from tests.cluster.tools import ROOT

BURSTY = ROOT / "tests" / "traces" / "bursty.csv"
SETUP = Setup(concurrency=4, start_time=5, max_replicas=100)


@dataclass(frozen=True)
class Traffic:
    steps: list
    target: float = 10
    setup: Setup = SETUP


def poisson(slots, mean, seconds, seed=1):
    """Enough arrivals to keep `slots(time)` slots busy, with log-normal durations."""
    draw, steps, now = random.Random(seed), [], 0
    peak = max(slots(seconds * part / 1000) for part in range(1001))
    while (now := now + draw.expovariate(peak / mean)) < seconds:
        if draw.random() * peak < slots(now):
            steps.append(Step(now, mean * draw.lognormvariate(-0.125, 0.5)))
    return steps


def scenarios(seed=1):
    def steady(slots, mean=3, seconds=3600):
        return poisson(lambda _: slots, mean, seconds, seed)

    batch = [Step(0, step.duration) for step in steady(10)[:10_000]]
    return {
        "bursty, 5 s target": Traffic(read_trace(BURSTY), 5),
        "bursty, 10 s target": Traffic(read_trace(BURSTY)),
        "steady, 5 slots": Traffic(steady(5)),
        "steady, 60 slots": Traffic(steady(60)),
        "steady, 250 slots": Traffic(steady(250)),
        "slow ramp to 200 slots": Traffic(poisson(lambda t: t / 18, 3, 3600, seed)),
        "one batch of 10,000": Traffic(batch),
        "40-minute steps": Traffic(steady(30, 2400, 6 * 3600)),
        "5 ms steps": Traffic(steady(0.5, 0.005, 1800)),
        "4-minute pod start": Traffic(steady(60, 3, 3 * 3600), 10, Setup(4, 240, 100)),
    }
