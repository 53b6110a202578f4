"""What a guarded rollout's phase means for the pool's pods, its workers and its conditions."""

import math
from dataclasses import dataclass

from durable_operator.api.base import Condition
from durable_operator.api.rollout import RolloutStatus
from durable_operator.model.objects import Json
from durable_operator.model.problems import Conditions, Event
from durable_operator.pools.observation import Observation
from durable_operator.pools.rollout import share
from durable_operator.pools.rollout.candidate import Candidate
from durable_operator.pools.rollout.phases import RolloutState, Situation, advance
from durable_operator.scaling.signals import PodState
from durable_pools.wire.durations import parse_duration
from durable_pools.wire.names import pod_instance
from durable_pools.wire.share import Share, worker_id

_IDLE = 60  # seconds without a step, after which a candidate's pods go though the stable's stay
_ANY_NUMBER = 2**52
_KNOWN_DURATIONS = 20  # stable steps, from which a much longer step is taken to hang
# The reasons for a promotion that leave nothing to warn of.
_SOUND = ("Passed", "Stable")


@dataclass(frozen=True, slots=True)
class RolloutPlan:
    state: RolloutState
    stable_replicas: int
    deployment: Json | None = None  # the candidate's, while it should have one
    replicas: int = 0
    share: Share | None = None


def plan_rollout(before: RolloutState, seen: Situation) -> RolloutPlan:
    state, candidate, spec = advance(before, seen), seen.candidate, seen.pool.spec
    status, observation = state.status, seen.observation
    assert status is not None
    if candidate is None or status.phase in ("Promoting", "Complete"):
        return RolloutPlan(state, seen.wanted)
    if status.phase == "RolledBack":
        return RolloutPlan(state, seen.wanted, share=_condemned(state, seen, candidate))

    if spec.suspend:
        needed = 0
    elif status.phase == "Proving":
        needed = 1
    elif observation is None:  # nothing is known, so nothing changes
        needed = candidate.deployment.replicas if candidate.deployment else 0
    else:
        needed = _pods_for_steps(state, seen, candidate, observation)
    wanted = share.Pods(seen.wanted, needed)
    pods = share.divide_pods(
        spec.rollout, wanted, spec.scaling.max_replicas, bool(status.lacks_room)
    )
    lost = sum(member.state is PodState.LOST for member in seen.candidate_fleet)
    is_judging = status.phase == "Judging" and observation is not None
    return RolloutPlan(
        state,
        pods.stable,
        candidate.manifest,
        pods.candidate + min(lost, pods.candidate),  # a lost pod is given a stand-in
        Share(
            allowances=_allowances(state, seen, candidate) if is_judging else {},
            unshared=candidate.unshared,
            retry_on_stable=spec.rollout.retry_on_stable,
            stable_pause=_stable_pause(state, seen) if is_judging else 0,
        ),
    )


def _pods_for_steps(
    state: RolloutState, seen: Situation, candidate: Candidate, observation: Observation
) -> int:
    slots = min((m.latest.limit or 1 for m in seen.candidate_fleet if m.latest), default=1)
    own_queues = [
        q for q, name in candidate.access.task_queues().items() if name in candidate.unshared
    ]
    own_jobs = sum(observation.queues[q].waiting + observation.queues[q].active for q in own_queues)
    is_running = any(each.running for each in state.judging.steps.values())
    has_jobs = any(observation.queues[q].waiting for q in candidate.stable.access.task_queues())
    stable = seen.wanted if has_jobs or seen.now - state.busy_at < _IDLE else 0
    for_share = math.ceil(stable * share.fraction(seen.pool.spec.rollout))
    return max(for_share + math.ceil(own_jobs / slots), int(is_running))


def _allowances(
    state: RolloutState, seen: Situation, candidate: Candidate
) -> dict[str, dict[str, int]]:
    """While any step is suspect, the candidate is given no more of those that it shares."""
    fraction, judging = share.fraction(seen.pool.spec.rollout), state.judging
    workers = [m for m in seen.candidate_fleet if m.state is PodState.WORKING]
    workers.sort(key=lambda member: member.in_flight)
    allowances: dict[str, dict[str, int]] = {}
    for name in candidate.access.steps:
        credit = 0 if judging.suspect_for else share.credit(judging.steps.get(name), fraction)
        beats = [(m.pod.name, m.heartbeats[name]) for m in workers if name in m.heartbeats]
        for (pod, beat), more in zip(beats, share.spread(credit, len(beats)), strict=True):
            taken = sum(beat.counters.waits) if beat.counters else 0
            own = allowances.setdefault(worker_id(pod_instance(pod), beat.started_ms), {})
            own[name] = _ANY_NUMBER if name in candidate.unshared else taken + more
    return allowances


def _stable_pause(state: RolloutState, seen: Situation) -> float:
    """Only when no job would wait long for it: there is a free slot, and no backlog."""
    spec, judging, observation = seen.pool.spec, state.judging, seen.observation
    fraction = share.fraction(spec.rollout)
    has_free_slot = any(
        m.state is PodState.WORKING and m.latest and m.slots_in_use < (m.latest.limit or 1)
        for m in seen.candidate_fleet
    )
    has_backlog = observation is None or any(
        each.oldest_ms and observation.at - each.oldest_ms / 1000 > 1
        for each in observation.queues.values()
    )
    is_harmless = has_free_slot and not has_backlog and not judging.suspect_for
    if not is_harmless or parse_duration(spec.scaling.target_wait) < 2 * fraction:
        return 0
    return fraction if any(share.is_behind(e, fraction) for e in judging.steps.values()) else 0


def _condemned(state: RolloutState, seen: Situation, candidate: Candidate) -> Share | None:
    """For as long as the candidate's pods are draining."""
    if not any(member.pod.candidate for member in (*seen.stable_fleet, *seen.candidate_fleet)):
        return None
    rollout = seen.pool.spec.rollout
    return Share(
        unshared=candidate.unshared,
        retry_on_stable=rollout.retry_on_stable,
        hanging_after={
            name: evidence.hanging_after(rollout.max_slowdown)
            for name, evidence in state.judging.steps.items()
            if evidence.totals.stable.steps >= _KNOWN_DURATIONS
        },
    )


def rolled_back(status: RolloutStatus) -> str:
    """The message of the Ready condition."""
    return (
        f"{status.message[:800]} The pool stays on its stable release. Apply the old spec or a "
        "newer one, or run: kubectl durable rollout retry"
    )


def conditions(status: RolloutStatus | None, maker: Conditions) -> list[Condition]:
    """Flux and other kstatus tools fail at once on Stalled, and would only wait on Ready."""
    if status is None:
        return []
    if status.phase == "RolledBack":
        return [maker.make("Stalled", True, "RolledBack", status.message)]
    if status.phase in ("Promoting", "Complete") and status.reason not in _SOUND:
        return [maker.make("Unjudged", True, status.reason, status.message)]
    return []


def events(status: RolloutStatus | None, before: Json) -> list[Event]:
    """A rollback has the Ready condition's Event."""
    if status is None or status.phase == "RolledBack" or status.reason == "Stable":
        return []
    if (status.revision, status.phase) == (before.get("revision"), before.get("phase")):
        return []
    is_unjudged = status.phase == "Promoting" and status.reason not in _SOUND
    message = "The new release is the stable one." if status.phase == "Complete" else status.message
    return [Event(status.phase, f"Revision {status.revision}: {message}", warning=is_unjudged)]
