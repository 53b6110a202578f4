"""Each pod of a pool, as Kubernetes and its own heartbeat describe it together."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from durable_operator.model.identity import Access
from durable_operator.model.objects import TEMPLATE_ANNOTATION, Pod
from durable_operator.model.problems import Problem
from durable_operator.pools.observation import (
    Observation,
    heartbeat_key,
    starting_key,
    tokens_by_name,
)
from durable_operator.scaling.signals import PodState
from durable_pools.queues.readings import Holder
from durable_pools.wire.names import pod_instance
from durable_pools.wire.status import Heartbeat

# Seconds.
_FIRST_SIGN = 10  # in which a running container must show itself in the broker
_LOST_AFTER = 25  # without a new heartbeat. A worker writes one at least every 10.
NODE_WAIT = 900  # that the cluster autoscaler, by default, allows for a new node to arrive

# One poison job kills a runner up to three times. More in a row is the app's fault.
_CRASHES = 3


class LastBeat(NamedTuple):
    """Tells how long a container has been silent, without trusting its node's clock."""

    running_since: float | None
    at_ms: int  # by the worker's clock
    read_at: float  # by ours, when that heartbeat was first read


@dataclass(frozen=True, slots=True)
class Member:
    pod: Pod
    state: PodState
    trouble: Problem | None = None
    is_current: bool = True  # made from the pool's present template
    heartbeats: Mapping[str, Heartbeat] = field(default_factory=dict)  # by step name
    latest: Heartbeat | None = None
    in_flight: int = 0
    last_beat: LastBeat | None = None

    @property
    def slots_in_use(self) -> int:
        """`in_flight` counts each job, though a batch takes one slot and a deferred job none."""
        is_fewer = any(beat.batch_size > 1 or beat.deferred for beat in self.heartbeats.values())
        return self.latest.in_flight if self.latest and is_fewer else self.in_flight

    @property
    def waits_for_node(self) -> bool:
        return self.state is PodState.STARTING and self.trouble is not None


@dataclass(frozen=True, slots=True)
class Evidence:
    """All that is known of a pool's pods besides their status. None is what is not known."""

    now: float
    access: Access | None = None
    template: str | None = None
    seen: Observation | None = None
    last_beats: Mapping[str, LastBeat] = field(default_factory=dict)  # by pod
    reported_lost: Collection[str] = ()  # in the pool's status, which outlasts a leader
    candidate: str | None = None  # the revision of these pods, if they are a rollout's candidates


def members(pods: Iterable[Pod], evidence: Evidence) -> list[Member]:
    """The pods that have not finished, oldest first."""
    held: dict[str, int] = {}
    for reading in evidence.seen.queues.values() if evidence.seen else ():
        for holder, count in reading.holders.items():
            held[holder.instance] = held.get(holder.instance, 0) + count
    tokens = tokens_by_name(evidence.access) if evidence.access else {}
    return [
        _member(pod, evidence, tokens, held.get(pod_instance(pod.name), 0))
        for pod in sorted(pods, key=lambda each: each.meta.seniority)
        if not pod.finished
    ]


def _member(
    pod: Pod, evidence: Evidence, tokens: Mapping[str, tuple[str, ...]], held: int
) -> Member:
    access, seen = evidence.access, evidence.seen
    is_current = evidence.template in (None, pod.annotations.get(TEMPLATE_ANNOTATION))
    heartbeats: dict[str, Heartbeat] = {}
    latest, trouble, last_beat, was_asked = None, pod.trouble, None, False
    is_lost = seen is None and pod.name in evidence.reported_lost
    if access and seen and pod.running_since is not None:
        layout = access.layout
        keys = {name: heartbeat_key(layout, each, pod) for name, each in tokens.items()}
        was_asked = seen.asked.issuperset(keys.values())
        # The keys of a container that has died linger beside those of the one that replaced it.
        found = ((name, seen.heartbeats.get(key)) for name, key in keys.items())
        heartbeats = {n: b for n, b in found if b and b.started_ms >= 1000 * pod.running_since}
        latest = max(heartbeats.values(), key=lambda each: each.at_ms, default=None)
        if size := max((seen.oversized.get(key, 0) for key in keys.values()), default=0):
            trouble = _oversized(pod, size)
        elif latest:
            trouble = _crashing(pod, latest)
        elif was_asked and is_current and not trouble:
            trouble = _silent(pod, starting_key(access, pod) in seen.starting, seen.at)
        if was_asked and not size:
            last_beat = _last_beat(pod, latest, is_current, evidence, seen.at)
            is_lost = last_beat is not None and seen.at - last_beat.read_at > _LOST_AFTER

    # The pods of a candidate whose rollout has ended are about to be deleted.
    is_leaving = pod.meta.deleted is not None or pod.candidate != evidence.candidate
    if is_leaving or (latest and latest.draining):
        state = PodState.DRAINING
    elif is_lost:
        state = PodState.LOST
    elif trouble and not _may_get_a_node(pod, trouble, evidence.now):
        state = PodState.STUCK
    elif latest or (pod.ready and not (was_asked and is_current)):
        state = PodState.WORKING
    else:
        state = PodState.STARTING
    in_flight = max(held, latest.in_flight if latest else 0)
    return Member(pod, state, trouble, is_current, heartbeats, latest, in_flight, last_beat)


def _last_beat(
    pod: Pod, latest: Heartbeat | None, is_current: bool, evidence: Evidence, now: float
) -> LastBeat | None:
    """None for a container that has never been seen to work, and so cannot have stopped."""
    at_ms, before = latest.at_ms if latest else 0, evidence.last_beats.get(pod.name)
    if before and before.running_since == pod.running_since:
        is_new = latest and at_ms != before.at_ms
        return LastBeat(pod.running_since, at_ms, now) if is_new else before
    if before is None and pod.name in evidence.reported_lost:
        return LastBeat(pod.running_since, at_ms, -math.inf)
    # Its readiness probe has passed, so it was working even if we came too late to see that.
    return LastBeat(pod.running_since, at_ms, now) if latest or (pod.ready and is_current) else None


def _may_get_a_node(pod: Pod, trouble: Problem, now: float) -> bool:
    """A node autoscaler adds nodes for the pods that it sees waiting, so all must be asked for."""
    return trouble.reason == "Unschedulable" and now - pod.meta.created < NODE_WAIT


def _crashing(pod: Pod, heartbeat: Heartbeat) -> Problem | None:
    if heartbeat.crashes_in_a_row <= _CRASHES:
        return None
    return Problem(
        "RunnerCrashing",
        f"The runner in pod {pod.name} keeps dying. The last time, it {heartbeat.last_crash}. "
        f"For the rest: kubectl logs {pod.name}",
    )


def _silent(pod: Pod, is_loading: bool, now: float) -> Problem | None:
    if is_loading or pod.running_since is None or now - pod.running_since < _FIRST_SIGN:
        return None
    return Problem(
        "NotConsuming",
        f"Pod {pod.name} is running, but has not shown itself in the broker. Check that it can "
        "reach it (NetworkPolicy, DNS, TLS) and that it runs durable-pools: "
        f"kubectl logs {pod.name}",
    )


def _oversized(pod: Pod, size: int) -> Problem:
    return Problem(
        "NotConsuming",
        f"A heartbeat key of pod {pod.name} holds {size:,} bytes, which is too much to read. Look "
        "for something other than durable-pools that writes to it.",
    )


def dead_workers(
    pods: Sequence[Pod], fleet: Sequence[Member], seen: Observation
) -> frozenset[Holder]:
    """The holders of jobs that started before their pod's last container ended.

    All times are from the pod's own node, and the kubelet's are rounded down to the second. So a
    worker that died in the second that it began is known only by the start of its successor.
    """
    serving_ms = {member.pod.name: member.latest.started_ms for member in fleet if member.latest}
    ended_ms = {
        pod_instance(pod.name): max(
            1000 * pod.died, 1000 * (pod.running_since or 0), serving_ms.get(pod.name, 0)
        )
        for pod in pods
        if pod.died
    }
    return frozenset(
        holder
        for reading in seen.queues.values()
        for holder in reading.holders
        if holder.started_ms < ended_ms.get(holder.instance, 0)
    )
