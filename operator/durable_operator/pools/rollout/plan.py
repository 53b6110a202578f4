"""What a guarded rollout's phase means for each release's pods, and for the workers' directives."""

import math
from dataclasses import dataclass, field, replace

from durable_operator.model.objects import Json, Pod
from durable_operator.pools.fleet import Member
from durable_operator.pools.lost import with_replacements
from durable_operator.pools.observation import Observation
from durable_operator.pools.rollout import probation, share
from durable_operator.pools.rollout.candidate import Candidate
from durable_operator.pools.rollout.phases import advance
from durable_operator.pools.rollout.state import RolloutState, Situation
from durable_operator.scaling.signals import PodState
from durable_pools.wire.durations import parse_duration
from durable_pools.wire.names import pod_instance
from durable_pools.wire.share import Share, worker_id

_IDLE_SECONDS = 60  # without a step, after which the candidate's pods go even if stable ones stay
_UNLIMITED_STEPS = 2**52
# Once the stable release has ended this many steps, a far longer step is taken to be hanging.
_KNOWN_DURATION_STEPS = 20


@dataclass(frozen=True, slots=True, kw_only=True)
class RolloutPlan:
    state: RolloutState
    stable_replicas: int
    deployment: Json | None = None  # the candidate's, while it should have one
    replicas: int = 0  # the candidate's
    share: Share | None = None
    on_probation: frozenset[str] = frozenset()
    dropped_fields: dict[str, tuple[str, ...]] = field(default_factory=dict)
    rolled_back_pods: tuple[Pod, ...] = ()  # only in the plan that rolls their release back
    again_at: float = math.inf
    scale_down_delay: float = 0  # seconds, for the pool's own Deployment


def plan_rollout(before: RolloutState, situation: Situation) -> RolloutPlan:
    state = advance(before, situation)
    pods = _pods_just_rolled_back(before, state, situation)
    if pods:
        state = state.changed(has_logs=True)
    status = state.status
    assert status is not None
    watched = frozenset(each.step for each in status.probation.steps) if status.probation else None
    dropped = {each.step: tuple(each.fields) for each in status.dropped_fields or ()}
    # The pods of a release that had been promoted go on working until they are replaced.
    own = (member for member in situation.stable_fleet if not member.pod.candidate)
    is_replacing = situation.candidate is None or any(not m.is_current for m in own)
    if state.rolled_back:
        watched = frozenset(situation.steps) if is_replacing else None
        dropped = dropped if is_replacing else {}
    if (was := status.interrupted) and was.set_aside and is_replacing:
        watched = frozenset(situation.steps)
        for each in was.dropped_fields or ():
            dropped[each.step] = tuple(sorted({*dropped.get(each.step, ()), *each.fields}))
    return replace(
        _divided(state, situation),
        on_probation=watched or frozenset(),
        dropped_fields=dropped,
        rolled_back_pods=pods,
        again_at=probation.next_change_at(state, situation.now),
    )


def _pods_just_rolled_back(
    before: RolloutState, state: RolloutState, situation: Situation
) -> tuple[Pod, ...]:
    """Those that have logs, with the one that has failed most steps first."""
    if state.rolled_back in (None, before.rolled_back):
        return ()
    fleet = situation.candidate_fleet
    if before.has_promoted(situation.revision):
        fleet = [member for member in situation.stable_fleet if member.is_current]
    ordered = sorted(fleet, key=_failures, reverse=True)
    return tuple(member.pod for member in ordered if member.pod.has_run)


def _failures(member: Member) -> int:
    return sum(each.counters.failed for each in member.heartbeats.values() if each.counters)


def _divided(state: RolloutState, situation: Situation) -> RolloutPlan:
    """The pods and the steps, between the two releases."""
    status = state.status
    candidate = situation.candidate
    observation = situation.observation
    spec = situation.pool.spec
    assert status is not None
    if candidate is None or status.phase in ("Promoting", "Complete"):
        delay = 0 if spec.suspend else probation.scale_down_delay(state, situation.now)
        return RolloutPlan(state=state, stable_replicas=situation.wanted, scale_down_delay=delay)
    if status.phase == "RolledBack":
        draining = _share_after_rollback(state, situation, candidate)
        return RolloutPlan(state=state, stable_replicas=situation.wanted, share=draining)

    if spec.suspend:
        needed = 0
    elif status.phase == "Proving":
        needed = 1
    elif observation is None:  # the store cannot be read, so the number is left as it is
        needed = candidate.deployment.replicas if candidate.deployment else 0
    else:
        needed = _pods_for_steps(state, situation, candidate, observation)
    wanted = share.PodCounts(stable=situation.wanted, candidate=needed)
    pods = share.divide_pods(
        spec.rollout, wanted, spec.scaling.max_replicas, bool(status.lacks_room)
    )
    lost = sum(member.state is PodState.LOST for member in situation.candidate_fleet)
    is_judging = status.phase == "Judging" and observation is not None
    return RolloutPlan(
        state=state,
        stable_replicas=pods.stable,
        deployment=candidate.manifest,
        replicas=with_replacements(pods.candidate, lost),
        share=Share(
            allowances=_allowances(state, situation, candidate) if is_judging else {},
            unshared=candidate.unshared,
            retry_on_stable=spec.rollout.retry_on_stable,
            stable_pause=_stable_pause(state, situation) if is_judging else 0,
        ),
    )


def _pods_for_steps(
    state: RolloutState, situation: Situation, candidate: Candidate, observation: Observation
) -> int:
    """Enough for the candidate's share, and for all jobs of the steps that only it has."""
    queues = observation.queues
    slots = min(
        (m.latest.concurrency or 1 for m in situation.candidate_fleet if m.latest), default=1
    )
    own_jobs = sum(
        queues[queue].waiting + queues[queue].active
        for queue, name in candidate.access.task_queues().items()
        if name in candidate.unshared
    )
    is_running = any(each.running for each in state.judging.steps.values())
    has_jobs = any(queues[queue].waiting for queue in candidate.stable.access.task_queues())
    is_busy = has_jobs or situation.now - state.busy_at < _IDLE_SECONDS
    fraction = share.fraction(situation.pool.spec.rollout)
    for_share = math.ceil(situation.wanted * fraction) if is_busy else 0
    is_kept = is_running or bool(state.judging.suspect_for)  # so that its log can be saved
    return max(for_share + math.ceil(own_jobs / slots), int(is_kept))


def _allowances(
    state: RolloutState, situation: Situation, candidate: Candidate
) -> dict[str, dict[str, int]]:
    """For each of the candidate's workers and each step, how many it may have started in all.

    An allowance is a total and not an increment, so a worker can safely read it late or twice.
    While any step or death is in doubt, no allowance of a shared step rises.
    """
    fraction = share.fraction(situation.pool.spec.rollout)
    judging = state.judging
    workers = [m for m in situation.candidate_fleet if m.state is PodState.WORKING]
    workers.sort(key=lambda member: member.in_flight)
    allowances: dict[str, dict[str, int]] = {}
    for name in candidate.access.steps:
        credit = (
            0
            if judging.suspect_for or state.death
            else share.credit(judging.steps.get(name), fraction)
        )
        serving = [member for member in workers if name in member.heartbeats]
        for member, more in zip(serving, share.spread(credit, len(serving)), strict=True):
            heartbeat = member.heartbeats[name]
            taken = sum(heartbeat.counters.waits) if heartbeat.counters else 0
            worker = worker_id(pod_instance(member.pod.name), heartbeat.started_ms)
            own = allowances.setdefault(worker, {})
            own[name] = _UNLIMITED_STEPS if name in candidate.unshared else taken + more
    return allowances


def _stable_pause(state: RolloutState, situation: Situation) -> float:
    """The part of each second in which stable workers claim nothing, so the candidate catches up.

    They pause only if no job would wait long for it: the candidate has a free slot, there is no
    backlog, and the pause is at most half of the target wait.
    """
    spec = situation.pool.spec
    judging = state.judging
    observation = situation.observation
    fraction = share.fraction(spec.rollout)
    has_free_slot = any(
        m.state is PodState.WORKING and m.latest and m.slots_in_use < (m.latest.concurrency or 1)
        for m in situation.candidate_fleet
    )
    has_backlog = observation is None or any(
        observation.oldest_wait(queue) > 1 for queue in observation.queues
    )
    is_harmless = has_free_slot and not (has_backlog or judging.suspect_for or state.death)
    if not is_harmless or parse_duration(spec.scaling.target_wait) < 2 * fraction:
        return 0
    is_behind = any(share.is_behind(evidence, fraction) for evidence in judging.steps.values())
    return fraction if is_behind else 0


def _share_after_rollback(
    state: RolloutState, situation: Situation, candidate: Candidate
) -> Share | None:
    """While the candidate's pods drain, they get no allowance, and are told which steps to stop."""
    all_pods = (*situation.stable_fleet, *situation.candidate_fleet)
    if not any(member.pod.candidate for member in all_pods):
        return None
    rollout = situation.pool.spec.rollout
    return Share(
        unshared=candidate.unshared,
        retry_on_stable=rollout.retry_on_stable,
        hanging_after={
            name: evidence.hanging_after(rollout.max_slowdown)
            for name, evidence in state.judging.steps.items()
            if evidence.totals.stable.steps >= _KNOWN_DURATION_STEPS
        },
    )
