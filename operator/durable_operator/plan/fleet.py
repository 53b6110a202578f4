"""Each pod of a pool, as Kubernetes and its own heartbeat describe it together."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from durable_operator.plan.identity import Access
from durable_operator.plan.objects import TEMPLATE_ANNOTATION, Pod
from durable_operator.plan.observation import Observation, heartbeat_key, lanes, starting_key
from durable_operator.plan.problems import Problem
from durable_operator.scaling.signals import PodState
from durable_pools.wire.names import pod_instance
from durable_pools.wire.status import Heartbeat

# Seconds for which a running container may show no sign of itself in Redis.
_SILENCE = 10
# One poison job kills a runner up to three times. More in a row is the app's fault.
_CRASHES = 3


@dataclass(frozen=True, slots=True)
class Member:
    pod: Pod
    state: PodState
    trouble: Problem | None
    is_current: bool  # made from the pool's present template
    heartbeats: Mapping[str, Heartbeat]  # by step name
    latest: Heartbeat | None
    in_flight: int


def members(
    pods: Iterable[Pod], access: Access | None, template: str | None, seen: Observation | None
) -> list[Member]:
    tokens = lanes(access) if access else {}
    first = next(iter(tokens.values()), ())
    held: dict[str, int] = {}
    for reading in seen.queues.values() if seen else ():
        for holder, count in reading.holders.items():
            held[holder.instance] = held.get(holder.instance, 0) + count

    found = []
    for pod in sorted(pods, key=lambda each: each.meta.seniority):
        if pod.finished:
            continue
        heartbeats = _heartbeats(pod, access, tokens, seen) if access and seen else {}
        latest = max(heartbeats.values(), key=lambda each: each.at_ms, default=None)
        is_current = template in (None, pod.annotations.get(TEMPLATE_ANNOTATION))
        trouble = _crashing(pod, latest) if latest else pod.trouble
        asked = access and seen and heartbeat_key(access.layout, first, pod) in seen.asked
        if access and seen and asked and is_current and not (latest or trouble):
            trouble = _silent(pod, starting_key(access, pod) in seen.starting, seen.at)
        if pod.meta.deleted is not None or (latest and latest.draining):
            state = PodState.DRAINING
        elif trouble:
            state = PodState.STUCK
        elif latest or (pod.ready and not (asked and is_current)):
            state = PodState.WORKING
        else:
            state = PodState.STARTING
        in_flight = max(held.get(pod_instance(pod.name), 0), latest.in_flight if latest else 0)
        found.append(Member(pod, state, trouble, is_current, heartbeats, latest, in_flight))
    return found


def _heartbeats(
    pod: Pod, access: Access, tokens: Mapping[str, tuple[str, ...]], seen: Observation
) -> dict[str, Heartbeat]:
    """Those of the running container. A dead one's keys linger."""
    layout, since_ms = access.layout, 1000 * (pod.running_since or float("inf"))
    found = {
        name: seen.heartbeats.get(heartbeat_key(layout, each, pod)) for name, each in tokens.items()
    }
    return {name: beat for name, beat in found.items() if beat and beat.started_ms >= since_ms}


def _crashing(pod: Pod, heartbeat: Heartbeat) -> Problem | None:
    if heartbeat.crashes_in_a_row <= _CRASHES:
        return None
    return Problem(
        "RunnerCrashing",
        f"The runner in pod {pod.name} keeps dying. The last time, it {heartbeat.last_crash}. "
        f"For the rest: kubectl logs {pod.name}",
    )


def _silent(pod: Pod, is_loading: bool, now: float) -> Problem | None:
    if is_loading or pod.running_since is None or now - pod.running_since < _SILENCE:
        return None
    return Problem(
        "NotConsuming",
        f"Pod {pod.name} is running, but has not shown itself in Redis. Check that it can reach "
        "the broker (NetworkPolicy, DNS, TLS) and that it runs durable-pools: "
        f"kubectl logs {pod.name}",
    )
