"""How many pods a pool should have."""

import math
from dataclasses import dataclass, replace

from durable_operator.scaling.signals import PodState, Policy, Signals


@dataclass(frozen=True, slots=True)
class Memory:
    active_at: float | None = None
    startup: float | None = None

    @property
    def lead_time(self) -> float:
        return (self.startup or 10) + 2


@dataclass(frozen=True, slots=True)
class Decision:
    replicas: int
    reason: str
    memory: Memory
    limited: tuple[str, str] | None = None
    not_consuming: bool = False


def decide(policy: Policy, memory: Memory, signals: Signals, now: float) -> Decision:
    if policy.suspend:
        return Decision(0, "The pool is suspended.", memory, ("Suspended", "spec.suspend is true."))
    if signals.queues is None:
        held = min(max(signals.replicas, policy.min_replicas), policy.max_replicas)
        return Decision(held, "Holding: Redis cannot be read.", replace(memory, active_at=now))
    limits = [pod.limit for pod in signals.pods if pod.state is PodState.WORKING and pod.limit]
    limit = min(limits, default=policy.concurrency)
    need = max(math.ceil((q.waiting + q.active) / limit) for q in signals.queues)
    if need or any(q.arrived for q in signals.queues) or memory.active_at is None:
        memory = replace(memory, active_at=now)
    assert memory.active_at is not None
    if signals.replicas and now - memory.active_at < policy.idle_timeout:
        need = max(need, 1)
    replicas = min(max(need, policy.min_replicas), policy.max_replicas)
    return Decision(replicas, f"The work in hand needs {need} pods.", memory)
