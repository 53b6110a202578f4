"""The fourth stage: the pool's status and its Events."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from durable_operator.model.objects import Json, Pool
from durable_operator.model.problems import KubernetesEvent
from durable_operator.pools import readiness
from durable_operator.pools.admission import Admitted
from durable_operator.pools.autoscaler_report import AutoscalerReport
from durable_operator.pools.profile.profiler import Profiler
from durable_operator.pools.rollout.plan import RolloutPlan
from durable_operator.pools.rollout.status import rollback_problem
from durable_operator.pools.snapshot import PoolSnapshot
from durable_operator.pools.stages.observe import Observed
from durable_operator.pools.stages.size import Sized
from durable_operator.pools.status import Findings, describe
from durable_operator.reasons import Reason


@dataclass(frozen=True, slots=True, kw_only=True)
class Reported:
    status: Json
    events: Sequence[KubernetesEvent]
    autoscaler: AutoscalerReport
    profiler: Profiler
    quota_excused_until: float


def report(
    snapshot: PoolSnapshot,
    pool: Pool,
    admitted: Admitted,
    observed: Observed,
    sized: Sized,
    rollout: RolloutPlan,
) -> Reported:
    now = snapshot.now
    past = snapshot.state
    deployment = snapshot.deployment
    rollout_status = rollout.state.to_status()
    autoscaler = past.autoscaler.after(
        sized.policy, sized.signals, sized.decision, now, is_outdated=sized.is_startup_dropped
    )
    profiler = observed.profiler
    if autoscaler.status is not past.autoscaler.status:
        profiler = profiler.renewed(observed.totals, now)
    excused_until = readiness.quota_excused_until(
        past.quota_excused_until, pool, deployment, observed.fleet, now
    )
    of_pods = readiness.first_problem(
        pool, admitted, deployment, observed.fleet, sized.decision, excused_until, now
    )
    # Ready has room for one problem. This is the order in which they are best fixed.
    problem = (
        observed.store_problem
        or rollback_problem(rollout_status, pool.meta.key.name, of_pods)
        or of_pods
        or sized.scheduled.problem
    )
    findings = Findings(
        pool=pool,
        fleet=observed.fleet,
        candidates=observed.candidates,
        replicas=rollout.stable_replicas,
        problem=problem,
        admitted=admitted,
        observation=observed.observation,
        decision=sized.decision,
        wait_p95=observed.totals.wait_p95(),
        provisioned=snapshot.provisioned,
        write_problem=snapshot.write_problem,
        over_quota=snapshot.over_quota,
        wake_with_problem=sized.woken.problem,
        failures=observed.failures,
        revision=observed.revision,
        served=observed.served,
        rollout=rollout_status,
        flow=observed.flow,
        autoscaler=autoscaler.status,
    )
    status, events = describe(findings, now)
    return Reported(
        status=status | profiler.to_status(),
        events=[*events, *_events_without_conditions(observed, sized)],
        autoscaler=autoscaler,
        profiler=profiler,
        quota_excused_until=excused_until,
    )


def _events_without_conditions(observed: Observed, sized: Sized) -> Iterator[KubernetesEvent]:
    before = sized.signals.replicas
    after = sized.decision.replicas
    if after != before:
        yield KubernetesEvent(
            reason=Reason.SCALED_UP if after > before else Reason.SCALED_DOWN,
            message=f"From {before} to {after} pods. {sized.decision.why}",
        )
    for poison in observed.new_poisons:
        yield KubernetesEvent(
            reason=Reason.POISON_JOB,
            message=f"Step {poison.step} of run {poison.run_id} was given up on: {poison.reason}.",
            warning=True,
        )
