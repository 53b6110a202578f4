"""A model of KEDA's Redis list scaler with a HorizontalPodAutoscaler, from their documentation."""

import math
from collections import deque
from dataclasses import dataclass

from durable_operator.scaling.simulator.world import World

_HPA_PERIOD_SECONDS = 15
_TOLERANCE_FRACTION = 0.1


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The defaults are KEDA's and the HPA's own."""

    jobs_per_pod: float = 5
    counts_active: bool = False
    polling: float = 30
    cooldown: float = 300
    window: float = 300  # the HPA's scale-down stabilisation
    limits_growth: bool = True  # to double, or four more pods, in each period


class Keda:
    spares_busy_pods = False

    def __init__(self, tuning: Tuning) -> None:
        self._tuning = tuning
        self.poll_at_rest = tuning.polling
        self._polled_at = self._sized_at = self._active_at = -math.inf
        self._proposals: deque[tuple[float, int]] = deque()

    def replicas(self, world: World) -> int:
        tuning = self._tuning
        setup = world.setup
        now = world.now
        replicas = world.replicas
        jobs = world.waiting + tuning.counts_active * world.in_flight
        if now - self._polled_at >= tuning.polling - 1e-3:  # KEDA scales between 0 and 1
            self._polled_at = now
            if jobs:
                self._active_at = now
                replicas = max(replicas, 1)
            elif now - self._active_at >= tuning.cooldown and not setup.min_replicas:
                replicas = 0
        period = now // _HPA_PERIOD_SECONDS  # the HPA scales above 1, on a clock of its own
        if period > self._sized_at and world.replicas and replicas:
            replicas = self._size(jobs, replicas, now)
            replicas = min(max(replicas, setup.min_replicas, 1), setup.max_replicas)
        self._sized_at = period
        return replicas

    def skip(self, world: World, most: int) -> int:
        return 0

    def _size(self, jobs: int, replicas: int, now: float) -> int:
        tuning = self._tuning
        proposals = self._proposals
        exact = jobs / tuning.jobs_per_pod
        proposal = (
            replicas if abs(exact / replicas - 1) <= _TOLERANCE_FRACTION else math.ceil(exact)
        )
        proposals.append((now, proposal))
        while proposals[0][0] < now - tuning.window:
            proposals.popleft()
        if proposal <= replicas:
            return min(max(pods for _, pods in proposals), replicas)
        return min(proposal, max(2 * replicas, replicas + 4)) if tuning.limits_growth else proposal
