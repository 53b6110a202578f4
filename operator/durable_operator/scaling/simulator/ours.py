"""Runs the operator's `decide` in the simulator, with counters as late as real heartbeats are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from durable_operator.scaling.decide import Decision, Memory, decide
from durable_operator.scaling.signals import PodSignals, PodState, Policy, QueueSignals, Signals
from durable_operator.scaling.simulator.world import (
    Setup,
    SimulatedPod,
    SimulationResult,
    TraceStep,
    World,
)

_MAX_SKIP_SECONDS = 600


@dataclass(frozen=True, slots=True, kw_only=True)
class _Counters:
    started: int = 0
    finished: int = 0
    run_time: float = 0
    busy_time: float = 0

    def later(self, seconds: float) -> "_Counters":
        """The counters after that long, if no step starts or finishes."""
        return replace(self, busy_time=self.busy_time + seconds * (self.started - self.finished))

    def has_same_steps(self, other: "_Counters") -> bool:
        return self.started == other.started and self.finished == other.finished


class Ours:
    spares_busy_pods = True
    poll_at_rest = 0.2

    def __init__(self, setup: Setup, target_wait: float, idle_timeout: float | None) -> None:
        """An `idle_timeout` of None is auto."""
        self._policy = Policy(
            min_replicas=setup.min_replicas,
            max_replicas=setup.max_replicas,
            target_wait=target_wait,
            idle_timeout=idle_timeout,
            concurrency=setup.concurrency,
        )
        self.memory = Memory()
        self._arrived = 0
        # Queues are read directly. Workers' counters come by heartbeat, a second later.
        self._read = self._written = _Counters()
        self._changes_by = -math.inf  # `skip` has found that the decision differs by then

    def replicas(self, world: World) -> int:
        now = world.now
        decision = self._decide(world, self._written, now)
        busy_time = world.run_time + now * world.in_flight - world.start_times_sum
        self._read = self._written
        self._arrived = world.arrived
        self._written = _Counters(
            started=len(world.waits),
            finished=world.finished,
            run_time=world.run_time,
            busy_time=busy_time,
        )
        self.memory = decision.memory
        return decision.replicas

    def skip(self, world: World, most: int) -> int:
        """`decide` is pure, so it can be asked what it would say later, and its answer dropped."""
        seconds = min(most, _MAX_SKIP_SECONDS)
        if world.now < self._changes_by:
            seconds = min(seconds, int(self._changes_by - world.now) // 2)
        if seconds < 2 or not self._read.has_same_steps(self._written):
            return 0
        read = self._written.later(seconds - 1)
        decision = self._decide(world, read, world.now + seconds)
        if decision.replicas != world.replicas:
            self._changes_by = world.now + seconds
            return 0
        self.memory = decision.memory
        self._read = read
        self._written = read.later(1)
        return seconds

    def _decide(self, world: World, read: _Counters, now: float) -> Decision:
        before = self._read
        in_flight = read.started - read.finished
        waits = world.waits[before.started : read.started]
        queue = QueueSignals(
            name="the step",
            waiting=world.waiting,
            oldest=world.oldest,
            active=sum(pod.in_flight for pod in world.pods if not pod.draining),
            age=max(read.busy_time - read.run_time, 0) / in_flight if in_flight else 0,
            arrived=world.arrived - self._arrived,
            started=len(waits),
            late=sum(wait > self._policy.target_wait for wait in waits),
            finished=read.finished - before.finished,
            run_time=read.run_time - before.run_time,
            busy_time=max(read.busy_time - before.busy_time, 0),
        )
        pods = tuple(self._pod(pod, now) for pod in world.pods)
        return decide(
            self._policy,
            self.memory,
            Signals(replicas=world.replicas, queues=(queue,), pods=pods),
            now,
        )

    def _pod(self, pod: SimulatedPod, now: float) -> PodSignals:
        state = PodState.WORKING if pod.ready else PodState.STARTING
        state = PodState.DRAINING if pod.draining else state
        slots = self._policy.concurrency if pod.ready else None
        return PodSignals(
            name=pod.name, state=state, age=now - pod.created, in_flight=pod.in_flight, slots=slots
        )


def replay(
    steps: Sequence[TraceStep], setup: Setup, target_wait: float, idle_timeout: float | None
) -> SimulationResult:
    """Under auto, pods are paid for only until the last step has finished.

    A rule may keep spare pods for a day, for later traffic that the trace does not include.
    """
    autoscaler = Ours(setup, target_wait, idle_timeout)
    return World(steps, setup).run(autoscaler, winds_down=idle_timeout is not None)
