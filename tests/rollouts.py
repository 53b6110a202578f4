"""One guarded rollout on real pods, under traffic from the real engine."""

import time
from typing import NamedTuple

from tests.support.waiting import until

BAD_EVERY = 50  # one input in this many fails on every release
BAD_RELEASES = {
    "throws": "StepsFailing",
    "one-in-three": "StepsFailing",
    "crashes": "StepsFailing",
    "hangs": "StepsHanging",
    "slow": "StepsSlow",
}


class Rollout(NamedTuple):
    status: dict
    seconds: float  # from the edit to the end
    runs: int
    harmed: list  # the runs that did not end as they would have on the stable release
    results: int
    observed_wait: str


def release(team, fault):
    env = [{"name": "BOOK", "value": team.name}, {"name": "FAULT", "value": fault}]
    team.edit_pool(worker={"env": env})


def ended(team, timeout):
    """The rollout of the pool's present spec, once it has ended."""

    def found():
        pool = team.pool()
        is_current = pool["status"]["observedGeneration"] == pool["metadata"]["generation"]
        rollout = pool["status"]["rollout"]
        return is_current and rollout["phase"] in ("Complete", "RolledBack") and rollout

    return until(found, timeout, "the rollout to end", every=0.25)


def run(team, fault, timeout=300, **settings):
    """At 20 steps a second of 100 ms."""
    scaling = {"maxReplicas": 2, "targetWait": "10s", "idleTimeout": "30s"}
    rollout = {"retryOnStable": True} | settings
    team.add_pool(concurrency=8, scaling=scaling, rollout=rollout)
    team.says("Idle")
    options = {"pace_ms": 50, "wait": 400}
    engine = team.engine(8000, options=options, seconds=0.1, badEvery=BAD_EVERY)
    team.says("Serving")

    began = time.monotonic()
    release(team, fault)
    status, seconds = ended(team, timeout), time.monotonic() - began
    observed_wait = team.status()["observedWait"]
    engine.start_no_more()

    runs = engine.runs()
    harmed = [
        each
        for n, each in enumerate(runs)
        if not (
            each.get("output", {}).get("n") == n
            if n % BAD_EVERY
            else "every release" in each.get("error", {}).get("message", "")
        )
    ]
    until(lambda: not any("candidate" in name for name in team.pods()), 60, every=0.25)
    results = int(team.redis.get(f"bull:durable-{team.name}-results:id"))
    return Rollout(status, seconds, len(runs), harmed, results, observed_wait)
