"""The operator's `decide`, given what the operator would have read, as late as it would have."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from durable_operator.scaling.decide import Decision, Memory, decide
from durable_operator.scaling.signals import PodSignals, PodState, Policy, QueueSignals, Signals
from durable_operator.scaling.simulator.world import Outcome, Pod, Setup, Step, World

_LONGEST_SKIP = 600  # seconds


class _Counters(NamedTuple):
    started: int = 0
    finished: int = 0
    run_time: float = 0
    busy_time: float = 0

    def later(self, seconds: float) -> "_Counters":
        """With no step starting or finishing."""
        return self._replace(busy_time=self.busy_time + seconds * (self.started - self.finished))


class Ours:
    spares_busy_pods = True
    poll_at_rest = 0.2

    def __init__(self, setup: Setup, target_wait: float, idle_timeout: float | None) -> None:
        """An `idle_timeout` of None is auto."""
        self._policy = Policy(
            setup.min_replicas, setup.max_replicas, target_wait, idle_timeout, setup.concurrency
        )
        self.memory = Memory()
        self._arrived = 0
        # Queues are read directly. Workers' counters come by heartbeat, a second later.
        self._read = self._written = _Counters()
        self._changes_by = -math.inf  # a look ahead has found a different decision then

    def replicas(self, world: World) -> int:
        decision, now = self._decide(world, self._written, world.now), world.now
        busy_time = world.run_time + now * world.in_flight - world.starts_in_flight
        self._read, self._arrived = self._written, world.arrived
        self._written = _Counters(len(world.waits), world.finished, world.run_time, busy_time)
        self.memory = decision.memory
        return decision.replicas

    def skip(self, world: World, most: int) -> int:
        """`decide` is pure, so it can be asked what it would say later, and its answer dropped."""
        seconds = min(most, _LONGEST_SKIP)
        if world.now < self._changes_by:
            seconds = min(seconds, int(self._changes_by - world.now) // 2)
        if seconds < 2 or self._read[:2] != self._written[:2]:
            return 0
        read = self._written.later(seconds - 1)
        decision = self._decide(world, read, world.now + seconds)
        if decision.replicas != world.replicas:
            self._changes_by = world.now + seconds
            return 0
        self.memory, self._read, self._written = decision.memory, read, read.later(1)
        return seconds

    def _decide(self, world: World, read: _Counters, now: float) -> Decision:
        before, in_flight = self._read, read.started - read.finished
        waits = world.waits[before.started : read.started]
        queue = QueueSignals(
            "the step",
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
        return decide(self._policy, self.memory, Signals(world.replicas, (queue,), pods), now)

    def _pod(self, pod: Pod, now: float) -> PodSignals:
        state = PodState.WORKING if pod.ready else PodState.STARTING
        state = PodState.DRAINING if pod.draining else state
        limit = self._policy.concurrency if pod.ready else None
        return PodSignals(pod.name, state, now - pod.created, pod.in_flight, limit)


def replay(
    steps: Sequence[Step], setup: Setup, target_wait: float, idle_timeout: float | None
) -> Outcome:
    """Under auto it ends with the last step: spare pods are for traffic that the trace lacks."""
    autoscaler = Ours(setup, target_wait, idle_timeout)
    return World(steps, setup).run(autoscaler, winds_down=idle_timeout is not None)
