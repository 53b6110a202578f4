"""Checks the simulator: a part of the bursty trace on real pods, and then in simulation."""

import json
import threading
import time
from dataclasses import replace

import redis

from durable_operator.plugin.plot import plot
from durable_operator.plugin.trace_file import read_trace
from durable_operator.scaling.simulator.ours import Ours
from durable_operator.scaling.simulator.world import (
    Sample,
    Setup,
    SimulationResult,
    TraceStep,
    World,
)
from tests.cluster.tools import ROOT
from tests.e2e.team import Team, install
from tests.support.bus import BullBus
from tests.support.kube import connected
from tests.support.traffic import BURSTY
from tests.support.waiting import until

CLUSTER = "with"
FROM, TO = 150, 330  # seconds into the trace
CONCURRENCY, MAX_REPLICAS, TARGET, IDLE = 8, 8, 10, 15
PICTURE = ROOT / "docs" / "scaling-run.svg"
_EVERY = 0.5


def really(team, steps):
    bus = BullBus(redis.Redis.from_url(team.url, decode_responses=True), f"durable-{team.name}")
    began, queued_ms = time.monotonic(), {}

    def feed():
        for n, step in enumerate(steps):
            time.sleep(max(began + step.arrival - time.monotonic(), 0))
            now_ms = 1000 * time.time()
            queued_ms[bus.dispatch("work", {"n": n, "seconds": step.duration})] = now_ms

    threading.Thread(target=feed, daemon=True).start()
    history, pod_seconds, pods = [], 0, {}
    while bus.result_count() < len(steps) or pods:
        time.sleep(_EVERY)
        at, pods = time.monotonic() - began, team.pods()
        assert at < steps[-1].arrival + 300
        pod_seconds += len(pods) * (at - (history[-1].at if history else 0))
        history.append(Sample(at, bus.waiting("work"), team.replicas()))
    waits = [(each["startedAt"] - queued_ms[each["runId"]]) / 1000 for each in bus.results()]
    return SimulationResult(waits=sorted(waits), pod_seconds=pod_seconds, history=history)


def run(_server):
    chosen = [step for step in read_trace(BURSTY) if FROM <= step.arrival < TO]
    steps = [TraceStep(step.arrival - chosen[0].arrival, step.duration) for step in chosen]
    with connected() as kube:
        team = Team(kube, install(kube), "replay")
        scaling = {
            "maxReplicas": MAX_REPLICAS,
            "targetWait": f"{TARGET}s",
            "idleTimeout": f"{IDLE}s",
        }
        team.add_pool(concurrency=CONCURRENCY, scaling=scaling)
        team.says("Idle")
        real = really(team, steps)
        start_time = until(lambda: team.status().get("startupSeconds"))
    setup = Setup(concurrency=CONCURRENCY, start_time=start_time, max_replicas=MAX_REPLICAS)
    outcomes = {"Real pods": real, "Simulated": World(steps, setup).run(Ours(setup, TARGET, IDLE))}
    print(f"{len(steps)} steps; pods took {start_time}s to start")
    for name, each in outcomes.items():
        figures = {"p50": each.wait(50), "p95": each.wait(95), "pod-seconds": each.pod_seconds}
        print(name, json.dumps({key: round(value, 1) for key, value in figures.items()}))
    # A moment's difference can change which rule wins, or which pod has a long step when it goes.
    nearby = [replace(setup, start_time=start_time + tenths / 10) for tenths in range(-5, 6)]
    costs = [World(steps, each).run(Ours(each, TARGET, IDLE)).pod_seconds for each in nearby]
    print(f"With a start within 0.5 s of that: {min(costs):.0f} to {max(costs):.0f} pod-seconds")
    plot({name: each.history for name, each in outcomes.items()}, PICTURE)
