"""The third stage: how the wanted pods are divided between the releases, and which go first."""

from collections.abc import Mapping
from dataclasses import dataclass

from durable_operator.model.objects import TEMPLATE_ANNOTATION, Pool
from durable_operator.model.problems import Problem
from durable_operator.pools import annotations, lost
from durable_operator.pools.admission import Admitted
from durable_operator.pools.annotations import PodAnnotations
from durable_operator.pools.rollout.candidate import Candidate
from durable_operator.pools.rollout.plan import RolloutPlan, plan_rollout
from durable_operator.pools.rollout.state import RolloutState, Situation
from durable_operator.pools.snapshot import PoolSnapshot
from durable_operator.pools.stages.observe import Observed

# The longest that a scale-down waits for its pods' deletion costs to be written.
_DELETION_COST_WAIT_SECONDS = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class RolledOut:
    rollout: RolloutPlan
    replicas: int  # for the pool's own Deployment
    annotations: PodAnnotations
    busy_at: Mapping[str, float]
    shrinking_since: float | None


def roll_out(
    snapshot: PoolSnapshot, pool: Pool, admitted: Admitted, observed: Observed, wanted: int
) -> RolledOut:
    now = snapshot.now
    past = snapshot.state
    if pool.spec.rollout.strategy == "Rolling":
        rollout = RolloutPlan(state=RolloutState(), stable_replicas=wanted)
    else:
        rollout = plan_rollout(past.rollout, _situation(snapshot, pool, admitted, observed, wanted))
    replicas = lost.with_replacements(rollout.stable_replicas, len(observed.lost))

    busy_at = past.busy_at
    changes: PodAnnotations = {}
    if observed.observation:
        busy_at = annotations.last_busy(busy_at, observed.all_pods, now)
        changes = annotations.changes(pool, observed.fleet, busy_at, replicas, now)
        changes |= annotations.changes(pool, observed.candidates, busy_at, rollout.replicas, now)

    shrinking_since = None
    if replicas < snapshot.live_replicas:
        shrinking_since = past.shrinking_since or now
        # Kubernetes picks the pods to remove by their deletion costs, so those are written first.
        can_wait = now - shrinking_since < _DELETION_COST_WAIT_SECONDS
        is_delayed = now - shrinking_since < rollout.scale_down_delay
        if is_delayed or (can_wait and annotations.sets_deletion_costs(changes)):
            replicas = snapshot.live_replicas
    return RolledOut(
        rollout=rollout,
        replicas=replicas,
        annotations=changes,
        busy_at=busy_at,
        shrinking_since=shrinking_since,
    )


def _situation(
    snapshot: PoolSnapshot, pool: Pool, admitted: Admitted, observed: Observed, wanted: int
) -> Situation:
    guard = snapshot.guard
    obstacle = admitted.deployment if isinstance(admitted.deployment, Problem) else None
    # A Deployment that has no signed release, as none from 0.1.0 has, may run the spec's already.
    live = snapshot.deployment.annotations.get(TEMPLATE_ANNOTATION) if snapshot.deployment else None
    is_unguarded = live != admitted.template
    return Situation(
        now=snapshot.now,
        pool=pool,
        revision=observed.revision,
        steps=admitted.access.steps,
        rolled_back=snapshot.deployment.rolled_back if snapshot.deployment else None,
        candidate=guard if isinstance(guard, Candidate) else None,
        obstacle=obstacle,
        unguarded=guard if isinstance(guard, Problem) and is_unguarded else None,
        is_applied=snapshot.provisioned and obstacle is None,
        observation=observed.observation,
        wanted=wanted,
        stable_fleet=observed.fleet,
        candidate_fleet=observed.candidates,
        died_with_jobs=observed.died_with_jobs,
        stable_outcomes=observed.stable_outcomes,
        current_outcomes=observed.current_outcomes,
        candidate_outcomes=observed.candidate_outcomes,
        served=observed.served,
    )
