"""Traces for the autoscaler. All but the first are made up, from a seed."""

import math
import random
from dataclasses import dataclass

from durable_operator.plugin.trace_file import read_trace
from durable_operator.scaling.simulator.world import Setup, TraceStep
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
            steps.append(TraceStep(now, mean * draw.lognormvariate(-0.125, 0.5)))
    return steps


def scenarios(seed=1):
    def steady(slots, mean=3, seconds=3600):
        return poisson(lambda _: slots, mean, seconds, seed)

    batch = [TraceStep(0, step.duration) for step in steady(10)[:10_000]]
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
        "4-minute pod start": Traffic(
            steady(60, 3, 3 * 3600), 10, Setup(concurrency=4, start_time=240, max_replicas=100)
        ),
    }


def sessions(every, size, pace, mean, seconds, seed=1):
    """Users who come `every` so many seconds, and send about `size` steps, `pace` seconds apart."""
    draw, steps, began = random.Random(seed), [], 0
    while (began := began + draw.expovariate(1 / every)) < seconds:
        now, scale = began, mean * draw.lognormvariate(-0.32, 0.8)
        for _ in range(math.ceil(draw.expovariate(1 / size))):
            steps.append(TraceStep(now, scale * draw.uniform(0.6, 1.4)))
            now += draw.expovariate(1 / pace)
    return sorted(steps)


def held_back():
    """Traces that played no part in choosing the autoscaler's constants. Keep it so."""
    day = 86_400
    wavering = poisson(lambda t: 25 + 6 * math.sin(t / 400) + 4 * math.sin(t / 61), 7, 5400, 21)
    office = poisson(lambda t: 3 if 9 < t % day / 3600 < 18 else 0.05, 45, 7 * day, 22)
    users = sessions(400, 8, 20, 25, 3 * day, 23)
    training = sessions(1500, 2, 5, 3 * 3600, 5 * day, 24)
    rare = poisson(lambda _: 0.01, 15, 4 * day, 25)
    return [
        (name, Traffic(steps, target, Setup(concurrency=slots, start_time=start, max_replicas=100)))
        for name, steps, settings in (
            ("Wavering, 7 s steps", wavering, [(4, 5, 10), (4, 20, 5)]),
            ("A week of office hours", office, [(1, 40, 15), (2, 20, 60)]),
            ("Users' sessions", users, [(1, 30, 20), (2, 15, 45)]),
            ("Jobs of hours", training, [(1, 90, 300), (1, 180, 900)]),
            ("A step every 25 minutes", rare, [(1, 8, 30), (1, 45, 10)]),
        )
        for slots, start, target in settings
    ]
