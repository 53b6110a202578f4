"""What a pool's plan is given: the pool as it is now, and what the last plan left."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from durable_operator.model.identity import Access
from durable_operator.model.objects import Deployment, Json, Pod, Pool, Unreadable
from durable_operator.model.problems import Problem
from durable_operator.pools.admission import Admission
from durable_operator.pools.autoscaler_report import AutoscalerReport, restore_autoscaler
from durable_operator.pools.counters import Totals
from durable_operator.pools.failures import Failures
from durable_operator.pools.fleet import LastHeartbeat
from durable_operator.pools.flow import FlowControl
from durable_operator.pools.observation import Observation
from durable_operator.pools.profile.profiler import Profiler
from durable_operator.pools.rollout.candidate import Candidate
from durable_operator.pools.rollout.state import RolloutState
from durable_operator.pools.served import Served
from durable_operator.pools.versions import Described
from durable_operator.pools.wake_with import work_ends_at
from durable_operator.scaling.decide import Memory
from durable_operator.scaling.signals import PodState


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolState:
    """What one plan for a pool hands to the next."""

    # From the stage that observes.
    access: Access | None = None
    totals: Totals
    last_heartbeats: Mapping[str, LastHeartbeat] = field(default_factory=dict)  # by pod
    lost: frozenset[str] = frozenset()  # the names of the lost pods
    died_with_jobs: Mapping[str, float] = field(default_factory=dict)  # see suspects.py
    last_poison_ms: int  # the time of the latest poison job that has had its Event
    failures: Failures = field(default_factory=Failures)
    flow: FlowControl = field(default_factory=FlowControl)
    described: Described = field(default_factory=Described)
    served: Served = field(default_factory=Served)
    # From the stage that sizes.
    scaling: Memory
    replicas: int | None = None  # as the autoscaler counts them: no replacements for lost pods
    work_ends_at: float = -math.inf  # when it last had work; infinity while it has some
    # From the stage that rolls out.
    rollout: RolloutState = field(default_factory=RolloutState)
    busy_at: Mapping[str, float] = field(default_factory=dict)  # when each pod last had a step
    shrinking_since: float | None = None
    # From the stage that reports.
    autoscaler: AutoscalerReport = field(default_factory=AutoscalerReport)
    profiler: Profiler
    quota_excused_until: float = 0

    @classmethod
    def from_status(cls, status: Json, now: float) -> "PoolState":
        """For a pool that this leader has not planned yet."""
        lost = (pod["name"] for pod in status.get("pods", ()) if pod["state"] == PodState.LOST)
        scaling, autoscaler = restore_autoscaler(status)
        return cls(
            totals=Totals(since=now),
            lost=frozenset(lost),
            last_poison_ms=round(now * 1000),
            failures=Failures.from_status(status, now),
            flow=FlowControl.from_status(status),
            described=Described.from_status(status),
            served=Served.from_status(status),
            scaling=scaling,
            work_ends_at=work_ends_at(status),
            rollout=RolloutState.from_status(status),
            autoscaler=autoscaler,
            profiler=Profiler.from_status(status, now),
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolSnapshot:
    now: float
    pool: Pool | Unreadable
    admission: Admission
    state: PoolState
    deployment: Deployment | None = None  # only if it is the pool's own
    pods: Sequence[Pod] = ()
    down_nodes: Collection[str] = ()  # the names of the cluster's nodes that are not Ready
    observation: Observation | None = None
    store_problem: Problem | None = None
    write_problem: Problem | None = None  # of a write for this pool that its store keeps refusing
    over_quota: Problem | None = None  # of its engine namespace
    provisioned: bool = True  # its Secret, Deployment and Redis user are all in place
    guard: Candidate | Problem | None = None  # a Problem says why a new spec is not tried first
    other_channels: frozenset[str] = frozenset()  # the control channels granted besides its own
    work_ends: Mapping[str, float] = field(default_factory=dict)  # of the pools that it wakes with

    @property
    def candidate(self) -> Candidate | None:
        """The release that is being proved or judged."""
        if not isinstance(self.guard, Candidate):
            return None
        is_rolled_back = self.state.rollout.phase_of(self.guard.revision) == "RolledBack"
        return None if is_rolled_back else self.guard

    @property
    def live_replicas(self) -> int:
        """What the pool's own Deployment asks for now."""
        return self.deployment.replicas if self.deployment else 0
