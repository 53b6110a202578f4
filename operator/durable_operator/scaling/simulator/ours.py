"""The operator's `decide`, given what the operator would have read, as late as it would have."""

from typing import NamedTuple

from durable_operator.scaling.decide import Memory, decide
from durable_operator.scaling.signals import PodSignals, PodState, Policy, QueueSignals, Signals
from durable_operator.scaling.simulator.world import Pod, Setup, World


class _Counters(NamedTuple):
    started: int = 0
    finished: int = 0
    run_time: float = 0
    busy_time: float = 0


class Ours:
    spares_busy_pods = True
    poll_at_rest = 0.2

    def __init__(self, setup: Setup, target_wait: float, idle_timeout: float) -> None:
        self._policy = Policy(
            setup.min_replicas, setup.max_replicas, target_wait, idle_timeout, setup.concurrency
        )
        self._memory = Memory()
        self._arrived = 0
        # Queues are read directly. Workers' counters come by heartbeat, a second later.
        self._read = self._written = _Counters()

    def replicas(self, world: World) -> int:
        before, read = self._read, self._written
        in_flight, now = read.started - read.finished, world.now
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
        busy_time = world.run_time + now * world.in_flight - world.starts_in_flight
        self._written = _Counters(len(world.waits), world.finished, world.run_time, busy_time)
        self._read, self._arrived = read, world.arrived
        pods = tuple(self._pod(pod, now) for pod in world.pods)
        decision = decide(self._policy, self._memory, Signals(world.replicas, (queue,), pods), now)
        self._memory = decision.memory
        return decision.replicas

    def _pod(self, pod: Pod, now: float) -> PodSignals:
        state = PodState.WORKING if pod.ready else PodState.STARTING
        state = PodState.DRAINING if pod.draining else state
        limit = self._policy.concurrency if pod.ready else None
        return PodSignals(pod.name, state, now - pod.created, pod.in_flight, limit)
