"""The state of each pod of a pool, from its Kubernetes status and its heartbeats together."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from durable_operator.model.identity import Access
from durable_operator.model.objects import TEMPLATE_ANNOTATION, Pod
from durable_operator.model.problems import Problem
from durable_operator.pools.observation import (
    Observation,
    heartbeat_key,
    starting_key,
)
from durable_operator.reasons import Reason
from durable_operator.scaling.signals import PodState
from durable_pools.queues.readings import Holder
from durable_pools.wire.names import pod_instance
from durable_pools.wire.status import Heartbeat

_MIN_SILENT_SECONDS = 10  # allowed for a container's first write, however low startupTimeout is
_MIN_PULL_SECONDS = 120  # allowed for a pod's first container, however low startupTimeout is
_LOST_AFTER_SECONDS = 25  # without a new heartbeat. A worker writes one at least every 10 s.
_SCHEDULING_SECONDS = 10  # in which a pod is given a node, if one has room for it
NODE_WAIT_SECONDS = 900  # that the cluster autoscaler, by default, allows for a new node to arrive

# One poison job kills a runner up to three times. More crashes in a row are the app's fault.
_MAX_CRASHES_IN_A_ROW = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class LastHeartbeat:
    """Tells how long a container has been silent, without trusting its node's clock."""

    running_since: float | None  # tells one container of the pod from the next
    at_ms: int  # by the worker's clock
    read_at: float  # by the operator's clock, when that heartbeat was first read


@dataclass(frozen=True, slots=True, kw_only=True)
class Member:
    """One pod of a pool, and all that is known of it."""

    pod: Pod
    state: PodState
    problem: Problem | None = None
    is_current: bool = True  # made from the pool's present template
    is_node_down: bool = False
    heartbeats: Mapping[str, Heartbeat] = field(default_factory=dict)  # by step name
    latest: Heartbeat | None = None  # the newest of those
    in_flight: int = 0
    last_heartbeat: LastHeartbeat | None = None

    @property
    def slots_in_use(self) -> int:
        """`in_flight` counts each job, though a batch takes one slot and a deferred job none."""
        is_fewer = any(each.batch_size > 1 or each.deferred for each in self.heartbeats.values())
        return self.latest.in_flight if self.latest and is_fewer else self.in_flight

    @property
    def waits_for_node(self) -> bool:
        return self.state is PodState.STARTING and self.problem is not None

    @property
    def waited_for_node(self) -> bool:
        scheduled_at = self.pod.scheduled_at or 0
        return self.waits_for_node or scheduled_at - self.pod.meta.created > _SCHEDULING_SECONDS


@dataclass(frozen=True, slots=True, kw_only=True)
class FleetContext:
    """All that is known of a pool's pods besides their own status. None means not known."""

    now: float
    startup_timeout: float = math.inf
    access: Access | None = None
    template: str | None = None  # the digest of the pool's present pod template
    observation: Observation | None = None
    last_heartbeats: Mapping[str, LastHeartbeat] = field(default_factory=dict)  # by pod
    reported_lost: Collection[str] = ()  # in the pool's status, which outlasts a leader
    down_nodes: Collection[str] = ()
    candidate: str | None = None  # the revision of these pods, if they are a candidate's


def longest_start(startup_timeout: float) -> float:
    """The time that a pod may take to start its first container, and then to load its app."""
    return max(startup_timeout, _MIN_PULL_SECONDS) + startup_timeout


def members(pods: Iterable[Pod], context: FleetContext) -> list[Member]:
    """The pods that have not finished, oldest first."""
    leases = Counter[str]()
    for reading in context.observation.queues.values() if context.observation else ():
        for holder, count in reading.holders.items():
            leases[holder.instance] += count
    groups = context.access.groups_by_name if context.access else {}
    return [
        _member(pod, context, groups, leases[pod_instance(pod.name)])
        for pod in sorted(pods, key=lambda each: each.meta.seniority)
        if not pod.finished
    ]


def _member(
    pod: Pod, context: FleetContext, groups: Mapping[str, tuple[str, ...]], leases: int
) -> Member:
    access = context.access
    observation = context.observation
    is_current = context.template in (None, pod.annotations.get(TEMPLATE_ANNOTATION))
    problem = pod.problem or (_not_starting(pod, context) if is_current else None)
    heartbeats: dict[str, Heartbeat] = {}
    latest = None
    last_heartbeat = None
    was_read = False  # the store has been asked for this pod's heartbeats
    is_lost = observation is None and pod.name in context.reported_lost
    if access and observation and pod.running_since is not None:
        layout = access.layout
        keys = {name: heartbeat_key(layout, each, pod) for name, each in groups.items()}
        was_read = observation.asked.issuperset(keys.values())
        for name, key in keys.items():
            # A heartbeat from before this container started is from one that has died.
            found = observation.heartbeats.get(key)
            if found and found.started_ms >= 1000 * pod.running_since:
                heartbeats[name] = found
        latest = max(heartbeats.values(), key=lambda each: each.at_ms, default=None)
        oversized = max((observation.oversized.get(key, 0) for key in keys.values()), default=0)
        if oversized:
            problem = _oversized(pod, oversized)
        elif latest:
            problem = _crashing(pod, latest)
        elif was_read and is_current and not problem:
            is_loading = starting_key(access, pod) in observation.starting
            problem = None if is_loading else _silent(pod, context, observation.at)
        if was_read and not oversized:
            last_heartbeat = _last_heartbeat(pod, latest, is_current, context, observation.at)
            silent_for = observation.at - last_heartbeat.read_at if last_heartbeat else 0
            is_lost = silent_for > _LOST_AFTER_SECONDS

    # The pods of a candidate whose rollout has ended are about to be deleted.
    is_leaving = pod.meta.deleted is not None or pod.candidate != context.candidate
    # Where no heartbeat could have been found, the readiness probe is trusted instead.
    is_working = bool(latest or (pod.ready and not (was_read and is_current)))
    # A node may be cut off from Kubernetes alone, and its pods then go on working.
    is_node_down = pod.node in context.down_nodes
    if is_leaving or (latest and latest.draining):
        state = PodState.DRAINING
    elif is_lost or (is_node_down and not is_working):
        state = PodState.LOST
    elif problem and not _may_get_a_node(pod, problem, context.now):
        state = PodState.STUCK
    elif is_working:
        state = PodState.WORKING
    else:
        state = PodState.STARTING
    return Member(
        pod=pod,
        state=state,
        problem=problem,
        is_current=is_current,
        is_node_down=is_node_down,
        heartbeats=heartbeats,
        latest=latest,
        in_flight=max(leases, latest.in_flight if latest else 0),
        last_heartbeat=last_heartbeat,
    )


def _last_heartbeat(
    pod: Pod, latest: Heartbeat | None, is_current: bool, context: FleetContext, now: float
) -> LastHeartbeat | None:
    """None for a container that has never been seen to work, and so cannot have stopped."""
    at_ms = latest.at_ms if latest else 0
    before = context.last_heartbeats.get(pod.name)
    if before and before.running_since == pod.running_since:
        if not latest or at_ms == before.at_ms:
            return before
    elif before is None and pod.name in context.reported_lost:
        return LastHeartbeat(running_since=pod.running_since, at_ms=at_ms, read_at=-math.inf)
    elif not (latest or (pod.ready and is_current)):
        # A ready pod counts as seen: its heartbeat may have expired before this leader looked.
        return None
    return LastHeartbeat(running_since=pod.running_since, at_ms=at_ms, read_at=now)


def _may_get_a_node(pod: Pod, problem: Problem, now: float) -> bool:
    """Such a pod counts as starting, not stuck, so that the pool asks for all the pods it needs.

    A node autoscaler adds nodes only for the pods that it sees waiting.
    """
    return problem.reason is Reason.UNSCHEDULABLE and now - pod.meta.created < NODE_WAIT_SECONDS


def _not_starting(pod: Pod, context: FleetContext) -> Problem | None:
    allowed = max(context.startup_timeout, _MIN_PULL_SECONDS)
    if pod.has_run or pod.scheduled_at is None or context.now - pod.scheduled_at <= allowed:
        return None
    return Problem(
        reason=Reason.NOT_STARTING,
        message=f"Pod {pod.name} has had a node for over {allowed:g}s, and none of its containers "
        f"has started. Look for a missing volume or a failed sandbox: kubectl describe pod "
        f"{pod.name}. If its image is only slow to pull, raise spec.worker.startupTimeout.",
    )


def _crashing(pod: Pod, heartbeat: Heartbeat) -> Problem | None:
    if heartbeat.crashes_in_a_row <= _MAX_CRASHES_IN_A_ROW:
        return None
    return Problem(
        reason=Reason.RUNNER_CRASHING,
        message=f"The runner in pod {pod.name} keeps dying. The last time, it "
        f"{heartbeat.last_crash}.",
        logs_command=f"kubectl logs {pod.name}",
    )


def _silent(pod: Pod, context: FleetContext, now: float) -> Problem | None:
    """For a running container that has no key in the store.

    Silence does not say why. On a node that is short of CPU, Python may take minutes to come to its
    first write, and that looks the same from here as a store that the pod cannot reach.
    """
    assert pod.running_since is not None
    allowed = max(context.startup_timeout, _MIN_SILENT_SECONDS)
    before = context.last_heartbeats.get(pod.name)
    if before and before.at_ms and before.running_since == pod.running_since:
        what = "is running, but its heartbeat is no longer in the store"
    elif now - pod.running_since >= allowed:
        what = (
            f"has run for over {allowed:g}s, and has written no heartbeat. If it is only slow to "
            "start, raise spec.worker.startupTimeout or its CPU request"
        )
    else:
        return None
    return Problem(
        reason=Reason.NOT_CONSUMING,
        message=f"Pod {pod.name} {what}. A worker logs what it is waiting for.",
        logs_command=f"kubectl logs {pod.name}",
    )


def _oversized(pod: Pod, size: int) -> Problem:
    return Problem(
        reason=Reason.NOT_CONSUMING,
        message=f"A heartbeat key of pod {pod.name} holds {size:,} bytes, which is too much to "
        "read. Look for something other than durable-pools that writes to it.",
    )


def dead_workers(
    pods: Sequence[Pod], fleet: Sequence[Member], observation: Observation
) -> frozenset[Holder]:
    """The workers that hold jobs, and started before their pod's last container ended.

    All of these times are from the pod's own node, but the kubelet rounds its times down to the
    second. A worker that started at 10.2 and died at 10.9 seems to have died at 10, before it
    started. So the start of the next container, or of the next worker, also counts as an end.
    During a back-off the end of that second counts, since no other worker can have started in it.
    """
    serving_ms = {member.pod.name: member.latest.started_ms for member in fleet if member.latest}
    ended_ms = {
        pod_instance(pod.name): max(
            1000 * (pod.died + pod.is_backing_off),
            1000 * (pod.running_since or 0),
            serving_ms.get(pod.name, 0),
        )
        for pod in pods
        if pod.died
    }
    return frozenset(
        holder
        for reading in observation.queues.values()
        for holder in reading.holders
        if holder.started_ms < ended_ms.get(holder.instance, 0)
    )
