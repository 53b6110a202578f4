"""How long `kubectl durable run` takes on real pods, from the shell, with a long queue."""

import json
import time
from statistics import median

from tests.benchmarks.report import Report
from tests.benchmarks.runs import BACKLOG
from tests.e2e.team import Team, install
from tests.support.kube import connected
from tests.support.waiting import until

CLUSTER = "with"
ROUNDS = 7


def time_answers(team, report, measure):
    seconds = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        done = team.plugin("run", "run-77777", "--json")
        seconds.append(time.perf_counter() - began)
        answer = json.loads(done.stdout)
        assert ([step["state"] for step in answer["steps"]], answer["gaps"]) == (["waiting"], [])
    report.add(measure, f"{min(seconds):.1f} to {max(seconds):.1f}", median(seconds), at_most=3)


def run(_server):
    report = Report(f"Seconds for `kubectl durable run`, with {BACKLOG:,} jobs waiting")
    with connected() as kube:
        team = Team(kube, install(kube), "run-command")
        try:
            team.add_pool(concurrency=1, scaling={"maxReplicas": 1})
            bus = team.bus()
            bus.dispatch("work", {"n": 0, "hold": True})  # which keeps the only slot
            until(team.starts, 120)
            tasks = (bus.task("work", {"n": n, "hold": True}, f"run-{n}") for n in range(BACKLOG))
            bus.flood("work", tasks)
            time_answers(team, report, "Through a worker")

            team.edit_pool(suspend=True)
            until(lambda: not team.pods(draining=False))
            team.release()
            until(lambda: not team.pods(), 120)
            time_answers(team, report, "Through a client pod, since the pool has no worker")
        finally:
            team.close()
    report.show()
