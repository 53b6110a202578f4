"""Our autoscaler against the cheapest setting of the KEDA model that meets the same target."""

from concurrent.futures import ProcessPoolExecutor
from itertools import product

from durable_operator.scaling.simulator.keda import Keda, Tuning
from durable_operator.scaling.simulator.ours import replay
from durable_operator.scaling.simulator.world import World
from tests.support.traffic import scenarios

TUNINGS = [
    Tuning(
        jobs_per_pod=jobs,
        counts_active=True,
        polling=1,
        cooldown=max(window, 60),
        window=window,
        limits_growth=limits_growth,
    )
    for jobs, window, limits_growth in product(
        (4, 5, 6, 3, 8, 2, 12, 1.5, 16, 1, 0.5), (0, 30, 60, 120, 300), (False, True)
    )
]


class Beaten(Exception):
    pass


class Contender(Keda):
    """Gives up as soon as it cannot be the cheapest to meet the target."""

    def __init__(self, tuning, target, budget):
        super().__init__(tuning)
        self._target, self._budget = target, budget
        self._seen = self._late = 0

    def replicas(self, world):
        self._late += sum(wait > self._target for wait in world.waits[self._seen :])
        self._seen = len(world.waits)
        cost = world.pod_seconds + sum(world.now - pod.created for pod in world.pods)
        if self._late > 0.05 * len(world.steps) or cost > self._budget:
            raise Beaten
        return super().replicas(world)


def best_keda(traffic):
    """Where no setting meets the target, the cheapest of all."""
    for target in (traffic.target, float("inf")):
        best = None
        for tuning in TUNINGS:
            budget = best.pod_seconds if best else float("inf")
            try:
                outcome = World(traffic.steps, traffic.setup).run(Contender(tuning, target, budget))
            except Beaten:
                continue
            if outcome.wait(95) <= target and outcome.pod_seconds < budget:
                best = outcome
        if best:
            return best
    raise AssertionError


def compare(name):
    traffic = scenarios()[name]
    mine, theirs = replay(traffic.steps, traffic.setup, traffic.target, 60), best_keda(traffic)
    return (
        f"| {name} | {mine.wait(95):.1f} s | {mine.pod_seconds:,.0f} | {mine.changes} "
        f"| {theirs.wait(95):.1f} s | {theirs.pod_seconds:,.0f} | {theirs.changes} "
        f"| {mine.pod_seconds / theirs.pod_seconds:.2f} |"
    )


def run(_server):
    print("| Trace | p95 | Pod-seconds | Changes | KEDA p95 | Pod-seconds | Changes | Cost ratio |")
    print("|---" * 8 + "|")
    with ProcessPoolExecutor() as pool:
        for row in pool.map(compare, scenarios()):
            print(row, flush=True)
