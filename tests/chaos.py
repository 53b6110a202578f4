"""Faults under load from the real engine. `make chaos` runs them."""

import random
import time
from collections import Counter
from itertools import accumulate, count

from tests import rollouts
from tests.support import chart
from tests.support.redis_server import answers
from tests.support.waiting import until

PACE_MS = 100  # between the runs of each team
STEP_SECONDS = 3
# The limit.
RATE = 15  # starts a second
CONCURRENCY = 40  # which a backlog reaches, since the rate alone would let 45 run
CANCEL_EVERY = 20  # runs, each soon after it has queued its step
SAVES_EVERY = 3  # runs, whose step works in units, saves after each, and hands over in a drain
ENGINE_OUTAGE_SECONDS = 10
# A step may still start this long after its cancellation, which is then on its way. One sent
# while Redis restarts reaches nobody, and the pods may take longer than that to listen again.
NEWS_SECONDS, RECONNECT_SECONDS = 2, 15
HARM = (
    *("lost", "repeated without a kill", "started after its cancellation"),
    *(
        "units repeated without a kill",
        "units skipped",
        "starts over the rate",
        "over the concurrency",
    ),
)


class Faults:
    def __init__(self, kube, admin, draw, on_postgres):
        self._kube, self._admin, self._draw = kube, admin, draw
        self._on_postgres = on_postgres
        self._releases = count()
        self.killed = set()
        self.redis_outages = []  # when each began, and when all had surely reconnected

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
        if team is not self._on_postgres:  # whose roles are not the operator's
            assert team.plugin("rotate", "pool").returncode == 0

    def restart_redis(self, _):
        before, began = self._admin.info()["run_id"], time.time()
        self._admin.connection_pool.get_connection().send_command("SHUTDOWN")  # with no retry
        until(lambda: answers(self._admin) and self._admin.info()["run_id"] != before, 120)
        self.redis_outages.append((began - NEWS_SECONDS, time.time() + RECONNECT_SECONDS))

    def take_the_engines_store_away(self, team):
        if team is not self._on_postgres:  # which has no real engine
            team.engines[-1].tell("outage", 1000 * ENGINE_OUTAGE_SECONDS)

    def restart_postgres(self, _):
        self._on_postgres.restart()

    def kill_the_leader(self, _):
        pod = until(lambda: chart.leader(self._kube))
        self._kube.delete("pods", chart.NAMESPACE, pod, gracePeriodSeconds=0)


def run(kube, admin, teams, seed, rounds, pause, on_postgres):
    """Each round has every fault once, in a drawn order. Returns the counts.

    `teams` are two on Redis. `on_postgres` is a third, from chaos_postgres.py.
    """
    draw = random.Random(seed)
    faults = Faults(kube, admin, draw, on_postgres)
    kinds = [name for name in vars(Faults) if not name.startswith("_")]
    plan = [kind for _ in range(rounds) for kind in draw.sample(kinds, len(kinds))]
    common = {
        "worker": {"leaseDuration": "10s"},
        "scaling": {"maxReplicas": 2, "idleTimeout": "30s"},
        "rollout": {
            "retryOnStable": True,
            "share": "50%",
            "minJudgingTime": "5s",
            "failureTolerance": "5%",
            "probationTime": "0s",  # or a bad release could be promoted in a lull, and fail runs
        },
    }
    teams = [*teams, on_postgres]
    for team, step in zip(teams, ["work", "work-in-batches", "work"], strict=True):
        limit = {"name": "api", "steps": [step], "concurrency": CONCURRENCY, "rate": f"{RATE}/s"}
        team.add_pool(concurrency=48, steps=[step], limits=[limit], **common)
    for team in teams:
        team.says("Idle")
    options = {
        "pace_ms": PACE_MS,
        "wait": 800,
        "cancel_every": CANCEL_EVERY,
        "cancel_after_ms": 200,
    }
    options["connection"] = {"maxRetriesPerRequest": None}  # as `kubectl durable connect` has it
    engines = [
        team.engine(
            8000,
            team.pool()["spec"]["steps"][0],
            options,
            seconds=STEP_SECONDS,
            savesEvery=SAVES_EVERY,
        )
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

    counts = Counter(dict.fromkeys(("runs", *HARM), 0))
    for team, engine in zip(teams, engines, strict=True):
        began = team.witness.hgetall(f"{team.name}:began")
        for n, outcome in enumerate(engine.runs()):
            counts["runs"] += 1
            output = outcome.get("output", {})
            if outcome.get("status") == "cancelled" and (at_ms := outcome.get("cancelledAt")):
                counts["cancelled"] += 1
                is_late = float(began.get(outcome["runId"], 0)) > at_ms / 1000 + NEWS_SECONDS
                if is_late and not any(a < at_ms / 1000 < b for a, b in faults.redis_outages):
                    print("started after its cancellation:", outcome, began[outcome["runId"]])
                    counts["started after its cancellation"] += 1
            elif (output.get("n"), output.get("book")) != (n, team.name):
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
        counts.update(_units_of(team, faults.killed))
        counts.update(_beyond_the_limit(team))
    return {**counts, **done}


def _units_of(team, killed):
    counts, last = Counter(), {}
    for step, unit, pod in team.units():
        last_unit, last_pod = last.get(step, (-1, pod))
        last[step] = int(unit), pod
        counts["steps that went on from a checkpoint"] += pod != last_pod and int(unit) > 0
        counts["units skipped"] += max(int(unit) - last_unit - 1, 0)
        if (repeated := last_unit + 1 - int(unit)) > 0:
            print(f"repeated: {repeated} units of {step} of {team.name}, on {last_pod} and {pod}")
            counts[f"units repeated {'after' if last_pod in killed else 'without'} a kill"] += (
                repeated
            )
    return counts


def _beyond_the_limit(team):
    """By what the steps themselves have recorded. One that was killed has recorded no end."""
    times = sorted(map(float, team.witness.lrange(f"{team.name}:times", 0, -1)))
    spans = [each.split() for each in team.witness.lrange(f"{team.name}:spans", 0, -1)]
    changes = sorted((float(at), n) for span in spans for at, n in zip(span, (1, -1), strict=True))
    running = list(accumulate(change for _, change in changes))
    assert len(times) >= len(spans) > 0, f"the steps of {team.name} have not recorded their calls"
    print(f"at most {max(running)} steps of {team.name} ran at once")
    return {
        "starts over the rate": sum(b - a < 1 for a, b in zip(times, times[RATE:], strict=False)),
        "over the concurrency": sum(each > CONCURRENCY for each in running),
    }
