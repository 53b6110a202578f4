"""One queue, and pods that take time to start and to drain."""

import heapq
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

_WRITE_DELAY_SECONDS = 0.1  # from a decision to its effect on the Deployment


class TraceStep(NamedTuple):
    """One row of a trace."""

    arrival: float
    duration: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    concurrency: int
    start_time: float
    max_replicas: int
    min_replicas: int = 0


@dataclass(eq=False, slots=True, kw_only=True)
class SimulatedPod:
    name: str
    created: float
    ready: bool = False
    draining: bool = False
    in_flight: int = 0


class Sample(NamedTuple):
    """One row of a simulation's history."""

    at: float
    waiting: int
    replicas: int


@dataclass(frozen=True, kw_only=True)
class SimulationResult:
    waits: Sequence[float]  # sorted
    pod_seconds: float
    history: Sequence[Sample]

    def wait(self, percentile: float) -> float:
        return self.waits[max(math.ceil(percentile / 100 * len(self.waits)) - 1, 0)]

    @property
    def changes(self) -> int:
        counts = [sample.replicas for sample in self.history]
        return sum(a != b for a, b in zip([0, *counts], counts, strict=False))


class Autoscaler(Protocol):
    spares_busy_pods: bool  # it has Kubernetes remove idle pods before busy ones
    poll_at_rest: float  # seconds between its looks at the queue while there are no pods

    def replicas(self, world: "World") -> int: ...

    def skip(self, world: "World", most: int) -> int:
        """For how many seconds its answer will not change, if nothing happens for `most`."""


class World:
    def __init__(self, steps: Sequence[TraceStep], setup: Setup) -> None:
        """`steps` are in order of arrival."""
        self.setup = setup
        self.steps = steps
        self.now = steps[0].arrival - 1
        self.pods: list[SimulatedPod] = []  # oldest first
        self.replicas = self.arrived = self.finished = 0
        self.waits: list[float] = []  # one for each step that has started
        self.run_time = 0.0  # of the finished steps
        self.start_times_sum = 0.0  # of the running steps
        self.pod_seconds = 0.0  # of the pods that have gone
        self._ends: list[tuple[float, int, SimulatedPod]] = []
        self._starting: deque[tuple[float, SimulatedPod]] = deque()
        # The pods with a free slot. They take jobs round robin, as workers blocked on a queue do.
        self._free: deque[SimulatedPod] = deque()
        self._made = 0

    @property
    def waiting(self) -> int:
        return self.arrived - len(self.waits)

    @property
    def in_flight(self) -> int:
        return len(self._ends)

    @property
    def oldest(self) -> float:
        return self.now - self.steps[len(self.waits)].arrival if self.waiting else 0

    def run(self, autoscaler: Autoscaler, winds_down: bool = True) -> SimulationResult:
        """Until every step has finished and, if it `winds_down`, the pool is at its smallest."""
        least = self.setup.min_replicas
        history = []
        self._scale(least, spare_busy=True, ready_at=self.now)
        while self.finished < len(self.steps) or (winds_down and len(self.pods) > least):
            began = self.now
            wanted = autoscaler.replicas(self)
            history.append(Sample(began, self.waiting, wanted))
            pause = 1.0
            if wanted != self.replicas:
                self._advance(began + _WRITE_DELAY_SECONDS)
                ready_at = self.now + self.setup.start_time
                self._scale(wanted, autoscaler.spares_busy_pods, ready_at)
            elif self.pods and not self.waiting:
                pause += autoscaler.skip(self, int(min(self._next_event() - began, 86_400)) - 1)
            if not (self.pods or self.waiting) and self.arrived < len(self.steps):
                quiet = self.steps[self.arrived].arrival - began
                poll = autoscaler.poll_at_rest
                pause = (quiet // poll + 1) * poll
            self._advance(began + pause)
        cost = self.pod_seconds + sum(self.now - pod.created for pod in self.pods)
        return SimulationResult(waits=sorted(self.waits), pod_seconds=cost, history=history)

    def _next_event(self) -> float:
        return min(
            self.steps[self.arrived].arrival if self.arrived < len(self.steps) else math.inf,
            self._ends[0][0] if self._ends else math.inf,
            self._starting[0][0] if self._starting else math.inf,
        )

    def _scale(self, replicas: int, spare_busy: bool, ready_at: float) -> None:
        for _ in range(replicas - self.replicas):
            self._made += 1
            self.pods.append(SimulatedPod(name=str(self._made), created=self.now))
            self._starting.append((ready_at, self.pods[-1]))
        # Kubernetes takes pods that are not Ready, then by deletion cost, then the newest.
        staying = [pod for pod in reversed(self.pods) if not pod.draining]
        staying.sort(key=lambda pod: (pod.ready, spare_busy and pod.in_flight))
        for pod in staying[: max(self.replicas - replicas, 0)]:
            pod.draining = True
            if not pod.in_flight:
                self._remove(pod, self.now)
        self._free = deque(pod for pod in self._free if not pod.draining)
        self.replicas = replicas

    def _remove(self, pod: SimulatedPod, now: float) -> None:
        self.pods.remove(pod)
        self.pod_seconds += now - pod.created

    def _advance(self, until: float) -> None:
        steps = self.steps
        ends = self._ends
        starting = self._starting
        free = self._free
        waits = self.waits
        slots = self.setup.concurrency
        while True:
            arrival = steps[self.arrived].arrival if self.arrived < len(steps) else math.inf
            end = ends[0][0] if ends else math.inf
            now = min(arrival, end, starting[0][0] if starting else math.inf)
            if now > until:
                break
            if now == end:
                _, index, pod = heapq.heappop(ends)
                self.finished += 1
                self.run_time += steps[index].duration
                self.start_times_sum -= now - steps[index].duration
                pod.in_flight -= 1
                if pod.draining and not pod.in_flight:
                    self._remove(pod, now)
                elif not pod.draining and pod.in_flight == slots - 1:
                    free.append(pod)
            elif now == arrival:
                self.arrived += 1
            elif not (pod := starting.popleft()[1]).draining:
                pod.ready = True
                free.append(pod)
            while free and (index := len(waits)) < self.arrived:
                pod = free.popleft()
                pod.in_flight += 1
                if pod.in_flight < slots:
                    free.append(pod)
                waits.append(now - steps[index].arrival)
                self.start_times_sum += now
                heapq.heappush(ends, (now + steps[index].duration, index, pod))
        self.now = until
