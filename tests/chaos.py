"""Faults under load from the real engine. `make chaos` runs the long form."""

import random
import time
from collections import Counter
from itertools import count

from tests import rollouts
from tests.support import chart
from tests.support.redis_server import answers
from tests.support.waiting import until

PACE_MS = 100  # between the runs of each team
STEP_SECONDS = 3
RATE = 15  # starts a second, for the team that has a limit. The other's steps run in batches.
HARM = ("lost", "repeated without a kill", "starts over the rate")


class Faults:
    def __init__(self, kube, admin, draw):
        self._kube, self._admin, self._draw = kube, admin, draw
        self._releases = count()
        self.killed = set()

    def _victim(self, team):
        """A pod that is at work."""

        def busy():
            return sorted(
                {pod for _, pod in team.starts()[-20:]} & team.pods(draining=False).keys()
            )

        return self._draw.choice(until(busy, 120, every=0.2))

    def kill_a_pod(self, team):
        self.killed.add(pod := self._victim(team))
        self._kube.delete("pods", team.name, pod, gracePeriodSeconds=0)

    def evict_a_pod(self, team):
        pod = self._victim(team)
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        self._kube.request("POST", "pods", team.name, f"{pod}/eviction", json=body)

    def make_a_good_release(self, team):
        """It is judged while the next faults happen."""
        rollouts.release(team, f"none-{next(self._releases)}")

    def make_a_bad_release(self, team):
        rollouts.release(team, "throws")
        assert rollouts.ended(team, 180)["phase"] == "RolledBack"
        self.make_a_good_release(team)

    def resize(self, team):
        size = 2 if team.replicas() < 2 else 1
        team.edit_pool(scaling={"minReplicas": size, "maxReplicas": 2 if size == 2 else 1})

    def rotate(self, team):
        assert team.plugin("rotate", "pool").returncode == 0

    def restart_redis(self, _):
        before = self._admin.info()["run_id"]
        self._admin.connection_pool.get_connection().send_command("SHUTDOWN")  # with no retry
        until(lambda: answers(self._admin) and self._admin.info()["run_id"] != before, 120)

    def kill_the_leader(self, _):
        def holder():
            lease = self._kube.get("leases", chart.NAMESPACE, "durable-operator")
            return lease["spec"].get("holderIdentity")

        pod = until(holder).partition("_")[0]
        self._kube.delete("pods", chart.NAMESPACE, pod, gracePeriodSeconds=0)


def run(kube, admin, teams, seed, rounds, pause):
    """Each round has every fault once, in a drawn order. Returns the counts."""
    draw = random.Random(seed)
    faults = Faults(kube, admin, draw)
    kinds = [name for name in vars(Faults) if not name.startswith("_")]
    plan = [kind for _ in range(rounds) for kind in draw.sample(kinds, len(kinds))]
    common = {
        "worker": {"leaseDuration": "10s"},
        "scaling": {"maxReplicas": 2, "idleTimeout": "30s"},
        "rollout": {
            "strategy": "Guarded",
            "retryOnStable": True,
            "share": "50%",
            "minJudgingTime": "5s",
        },
    }
    limited, batching = teams
    limit = {"name": "api", "steps": ["work"], "concurrency": 60, "rate": f"{RATE}/s"}
    limited.add_pool(concurrency=48, limits=[limit], **common)
    batching.add_pool(concurrency=16, steps=["work-in-batches"], **common)
    for team in teams:
        team.says("Idle")
    options = {"pace_ms": PACE_MS, "wait": 800}
    options["connection"] = {"maxRetriesPerRequest": None}  # as `kubectl durable connect` has it
    engines = [
        team.engine(8000, team.pool()["spec"]["steps"][0], options, seconds=STEP_SECONDS)
        for team in teams
    ]

    done = Counter()
    for kind in plan:
        time.sleep(pause)
        print(time.strftime("%X"), kind.replace("_", " "), flush=True)
        getattr(faults, kind)(draw.choice(teams))
        done[kind.replace("_", " ")] += 1

    time.sleep(pause)
    for engine in engines:
        engine.start_no_more()

    counts = Counter({"runs": 0, "lost": 0, "repeated without a kill": 0})
    for team, engine in zip(teams, engines, strict=True):
        for n, outcome in enumerate(engine.runs()):
            counts["runs"] += 1
            output = outcome.get("output", {})
            if (output.get("n"), output.get("book")) != (n, team.name):
                print("lost:", outcome)
                counts["lost"] += 1
        last_pod = {}
        for step, pod in team.starts():
            if step in last_pod:
                by_a_kill = last_pod[step] in faults.killed
                counts[f"repeated {'after' if by_a_kill else 'without'} a kill"] += 1
                if not by_a_kill:
                    print(f"repeated: {step} of {team.name}, on {last_pod[step]} and then {pod}")
            last_pod[step] = pod
    times = sorted(map(float, limited.witness.lrange(f"{limited.name}:times", 0, -1)))
    counts["starts over the rate"] = sum(
        b - a < 1 for a, b in zip(times, times[RATE:], strict=False)
    )
    return {**counts, **done}
