"""The phases of a guarded rollout, and everything that moves it from one to the next.

    a new spec -> Proving -> Judging -> Promoting -> Complete
                     |          |           |           |
                     +----------+-----------+-----------+--> RolledBack --retry--> Proving

A candidate that cannot be compared with anything goes from Proving straight to Promoting. After a
promotion, only probation or `undo` rolls a release back. `promote` leads to Promoting from any
phase before it, and from RolledBack. So does a failed probation, if the release before has never
worked and cannot start.
"""

from collections.abc import Sequence
from dataclasses import replace

from durable_operator.api.rollout import RolloutStatus
from durable_operator.model.objects import Pool
from durable_operator.model.problems import Problem
from durable_operator.pools import readiness
from durable_operator.pools.fleet import NODE_WAIT_SECONDS, Member
from durable_operator.pools.rollout import fields, judge, probation, share
from durable_operator.pools.rollout.candidate import Candidate
from durable_operator.pools.rollout.judge import JudgingSettings, Verdict
from durable_operator.pools.rollout.state import RolloutState, Situation
from durable_operator.reasons import Reason
from durable_operator.scaling.signals import PodState
from durable_pools.wire.durations import parse_duration
from durable_pools.wire.status import Feature

# A candidate's pod may have a problem for this long, since the kubelet's next try may succeed.
_POD_PROBLEM_GRACE_SECONDS = 20
# How long after a candidate's death its jobs are given to reach a stable pod, and to kill that too.
_DEATH_GRACE_SECONDS = 20
_MAX_COUNTED_GAP_SECONDS = 15  # of the time between two readings, which counts as judging time
_NO_ROOM = (Reason.UNSCHEDULABLE, Reason.QUOTA_EXCEEDED)
_PROVING = "A pod of the new release is being started, to see that it serves every name."
_RESTORED = "The new release had been rolled back when the pool was backed up."
_JUDGING = "The new release is taking its share of the steps, and is compared with the stable one."
_RESUMED = "The spec asks for the pods of the release that was promoted with too little evidence."
_CANNOT_GO_BACK = (
    "The pool could not go back to the release before, and stays on this one. Another pool now "
    "serves one of that release's queues, or there is no record of it."
)
_NOTHING_TO_GO_BACK_TO = (
    "The pool keeps the new release all the same, since the release before has never worked and "
    "cannot start."
)


def advance(state: RolloutState, situation: Situation) -> RolloutState:
    if state.status is None:
        # The pool is new or restored. Its generations start again, so no request is meant for it.
        state = _begin(situation.revision, situation.pool.rollout_request)
        if situation.rolled_back == situation.revision:
            state = state.moved("RolledBack", Reason.ROLLED_BACK, _RESTORED)
    elif state.status.revision != situation.revision:
        interrupted = probation.interrupted(state, situation.served)
        state = _begin(situation.revision, state.status.requested).changed(interrupted=interrupted)
    candidate = situation.candidate
    if candidate:
        state = state.changed(previous_revision=candidate.stable_revision)
        if candidate.stable_revision == probation.set_aside(state, situation.served):
            state = state.changed(interrupted=None)  # The release before it cannot be run.
    had_promoted = state.has_promoted(situation.revision)
    state = _obey_request(state, situation.pool)
    if state.has_promoted(situation.revision):
        state = probation.after_promotion(state, situation)
    if state.has_promoted(situation.revision):
        return _promote(state, situation)
    if had_promoted:
        return state  # The controller admits the release before, and then plans again.
    phase = state.phase_of(situation.revision)
    if candidate is None and situation.obstacle:
        why = situation.obstacle
        return state.moved("Proving", why.reason, why.message) if phase == "Proving" else state
    if candidate is None:
        return _promote(_without_a_candidate(state, situation), situation)
    if phase == "RolledBack":
        return _check_release_before(probation.after_rollback(state, situation), situation)
    if situation.observation is None or situation.pool.spec.suspend:
        return replace(state, read_at=None, pod_problem_since=None)
    if phase == "Proving" and state.has_set_aside and not situation.is_applied:
        return state  # A promotion now would leave the wrong release on record to go back to.
    if phase == "Proving":
        return _prove(state, situation, candidate)
    return _judge(state, situation, candidate, situation.observation.at)


def _without_a_candidate(state: RolloutState, situation: Situation) -> RolloutState:
    """The pool's own Deployment runs the spec's release, or is about to."""
    status = state.status
    assert status is not None
    if status.phase == "RolledBack":
        why = Problem(reason=Reason.NOTHING_TO_COMPARE, message=_CANNOT_GO_BACK)
    elif situation.unguarded:
        why = situation.unguarded
    elif status.previous_revision:  # The last leader promoted it, and died before it wrote that.
        message = (
            f"The new release was promoted as the leader changed. {judge.counts(state.judging)}"
        )
        state = state.moved("Promoting", Reason.NO_EVIDENCE, message)
        return probation.begin(state, situation, situation.steps)
    elif (was := status.interrupted) and not was.set_aside:
        return state.moved("Promoting", Reason.NO_EVIDENCE, _RESUMED).changed(
            previous_revision=was.previous_revision,
            probation=was.probation,
            dropped_fields=was.dropped_fields,
        )
    else:
        why = Problem(reason=Reason.STABLE, message="The spec asks for the stable release.")
    state = state.changed(previous_revision=None, probation=None, dropped_fields=None)
    return state.moved("Promoting", why.reason, why.message)


def _check_release_before(state: RolloutState, situation: Situation) -> RolloutState:
    """A pool's first release is not proved, so probation may go back to one that cannot start."""
    status = state.status
    assert status is not None
    has_served = status.previous_revision in situation.served.releases
    pods = [member for member in situation.stable_fleet if member.is_current]
    if status.probation is None or has_served or not _is_broken(pods):
        return replace(state, pod_problem_since=None)
    since = state.pod_problem_since or situation.now
    if situation.now - since < _POD_PROBLEM_GRACE_SECONDS:
        return replace(state, pod_problem_since=since)
    message = f"{status.message} {_NOTHING_TO_GO_BACK_TO}"
    state = state.changed(probation=None, has_logs=None)
    return state.moved("Promoting", Reason.STABLE_NOT_WORKING, message)


def _begin(revision: str, requested: str | None) -> RolloutState:
    status = RolloutStatus(
        phase="Proving",
        revision=revision,
        reason=Reason.PROVING,
        message=_PROVING,
        requested=requested,
    )
    return RolloutState(status=status)


def _obey_request(state: RolloutState, pool: Pool) -> RolloutState:
    """A request names a generation, so an annotation that is left behind affects no later spec."""
    status = state.status
    request = pool.rollout_request
    assert status is not None
    if request is None or request == status.requested:
        return state
    state = state.changed(requested=request)
    verb, generation, *_ = *request.split(), "", ""
    if generation != str(pool.meta.generation):
        return state
    match verb, status.phase:
        case "promote", phase if phase not in ("Promoting", "Complete") or status.probation:
            message = f"The new release was promoted on request. {judge.counts(state.judging)}"
            state = state.changed(probation=None, dropped_fields=None, has_logs=None)
            return state.moved("Promoting", Reason.PROMOTED_BY_HAND, message)
        case "undo", "Promoting" | "Complete" if status.previous_revision:
            message = "The pool went back to the release before, on request."
            return state.changed(probation=None).moved("RolledBack", Reason.UNDONE, message)
        case "abort" | "undo", "Proving" | "Judging":
            message = f"The new release was stopped on request. {judge.counts(state.judging)}"
            return state.moved("RolledBack", Reason.ABORTED, message)
        case "retry", "RolledBack":
            return _begin(status.revision, request).changed(interrupted=status.interrupted)
    return state


def _promote(state: RolloutState, situation: Situation) -> RolloutState:
    status = state.status
    assert status is not None
    if status.phase == "Complete":
        return state
    gone = (PodState.DRAINING, PodState.LOST)
    staying = [member for member in situation.stable_fleet if member.state not in gone]
    is_done = (
        situation.is_applied
        and situation.candidate is None
        and all(member.is_current for member in staying)
        and (not situation.wanted or any(member.state is PodState.WORKING for member in staying))
    )
    return state.moved("Complete", status.reason, status.message) if is_done else state


def _prove(state: RolloutState, situation: Situation, candidate: Candidate) -> RolloutState:
    proven = [
        member
        for member in situation.candidate_fleet
        if member.state is PodState.WORKING and member.is_current
        # Its heartbeat lists its features. A candidate with only workflows writes no heartbeat.
        if member.latest or candidate.served is None
    ]
    status = state.status
    assert status is not None
    if not proven:
        if status.reason is not Reason.PROVING:  # an obstacle has been removed
            state = state.moved("Proving", Reason.PROVING, _PROVING)
        return _check_pods(state, situation, candidate, is_proving=True)
    dropped = fields.dropped_fields(status, situation.served)
    state = state.changed(dropped_fields=dropped or None)
    settings = _judging_settings(situation.pool)
    why = _why_not_judged(state, situation, candidate, proven[0])
    if why := why or judge.verdict(state.judging, settings, is_asleep=not situation.wanted):
        return _accept(state, situation, candidate, why)
    return replace(state.moved("Judging", Reason.JUDGING, _JUDGING), busy_at=situation.now)


def _accept(
    state: RolloutState, situation: Situation, candidate: Candidate, why: Verdict
) -> RolloutState:
    """Promotes the candidate, on probation for whatever has not been judged."""
    state = state.moved("Promoting", why.reason, why.message)
    if why.reason is Reason.STABLE_NOT_WORKING:  # there is nothing better to go back to
        return state.changed(dropped_fields=None)
    return probation.begin(state, situation, candidate.shared)


def _judge(
    state: RolloutState, situation: Situation, candidate: Candidate, read_at: float
) -> RolloutState:
    settings = _judging_settings(situation.pool)
    shared = candidate.shared
    own = {name: each for name, each in situation.candidate_outcomes.items() if name in shared}
    # The pods of a release that was set aside may not have gone, and say nothing of the stable one.
    others = situation.current_outcomes if state.has_set_aside else situation.stable_outcomes
    stable = {name: each for name, each in others.items() if name in shared}
    elapsed = min(max(read_at - (state.read_at or read_at), 0), _MAX_COUNTED_GAP_SECONDS)
    judging = state.judging.after(own, stable, elapsed, settings)
    is_busy = any(each.ended or each.running for each in (*own.values(), *stable.values()))
    busy_at = situation.now if is_busy or state.read_at is None else state.busy_at
    state = replace(state, judging=judging, read_at=read_at, busy_at=busy_at)

    status = state.status
    assert status is not None
    if problem := fields.problem(status, own, stable):
        return state.moved("RolledBack", problem.reason, problem.message)
    # The stable release may only now have run its first pod, and said what it reads.
    dropped = status.dropped_fields or fields.dropped_fields(status, situation.served)
    doubted = judge.doubted(judging, settings)
    doubt = f" Step {doubted[0]} is in doubt, so judging goes on." if doubted else ""
    state = state.changed(message=_JUDGING + doubt, dropped_fields=dropped or None)

    verdict = judge.verdict(judging, settings, is_asleep=not situation.wanted)
    if verdict is None and (unjudged := _why_not_judged(state, situation, candidate, None)):
        verdict = judge.final_verdict(judging, settings) or unjudged
    if verdict and verdict.is_bad:
        return state.moved("RolledBack", verdict.reason, verdict.message)
    state = _check_deaths(state, situation, candidate)
    if state.phase_of(situation.revision) == "Judging":
        state = _check_pods(state, situation, candidate, is_proving=False)
    is_in_doubt = state.pod_problem_since or state.death
    if verdict and state.phase_of(situation.revision) == "Judging" and not is_in_doubt:
        return _accept(state, situation, candidate, verdict)
    return state


def _judging_settings(pool: Pool) -> JudgingSettings:
    rollout = pool.spec.rollout
    return JudgingSettings(
        share=share.fraction(rollout),
        tolerance=float(rollout.failure_tolerance.removesuffix("%")) / 100,
        retries=rollout.retry_on_stable,
        has_probation=parse_duration(rollout.probation_time) > 0,
        max_slowdown=rollout.max_slowdown,
        min_seconds=parse_duration(rollout.min_judging_time),
        max_seconds=parse_duration(rollout.max_judging_time),
    )


def _why_not_judged(
    state: RolloutState, situation: Situation, candidate: Candidate, proven: Member | None
) -> Verdict | None:
    """Why a candidate that has started cannot be compared with the stable release."""
    spec = situation.pool.spec
    lacks_room = bool(state.status and state.status.lacks_room)
    wanted = share.PodCounts(stable=max(situation.wanted, 1), candidate=1)
    if not candidate.shared:
        reason = Reason.NOTHING_TO_COMPARE
        why = "it shares no step with the stable release"
    elif proven and proven.latest and Feature.SHARE not in proven.latest.features:
        reason = Reason.IMAGE_TOO_OLD
        why = "its durable-pools is too old to take a share of the steps, or to retry on stable"
    elif not share.divide_pods(spec.rollout, wanted, spec.scaling.max_replicas, lacks_room).stable:
        reason = Reason.NO_ROOM
        why = "there is no room to run both releases at once"
    elif _is_broken(situation.stable_fleet) and not _is_broken(situation.candidate_fleet):
        reason = Reason.STABLE_NOT_WORKING
        why = "no pod of the stable release is working"
    else:
        return None
    message = f"The new release starts, but its steps were not judged: {why}."
    return Verdict(is_bad=False, reason=reason, message=message)


def _is_broken(fleet: Sequence[Member]) -> bool:
    """NotConsuming does not count, since good pods have it too while the store restarts."""
    staying = [member for member in fleet if member.state is not PodState.DRAINING]
    return bool(staying) and all(
        m.state is PodState.STUCK and m.problem and m.problem.reason is not Reason.NOT_CONSUMING
        for m in staying
    )


def _check_pods(
    state: RolloutState, situation: Situation, candidate: Candidate, is_proving: bool
) -> RolloutState:
    """Rolls back a candidate whose pods cannot be made, or have a problem that lasts."""
    # A container that has died with jobs is for `_check_deaths` to judge.
    fleet = [m for m in situation.candidate_fleet if m.pod.name not in situation.died_with_jobs]
    problem = candidate.refusal or readiness.problem_of_pods(candidate.deployment, fleet)
    grace: float = _POD_PROBLEM_GRACE_SECONDS
    if problem and problem.reason is Reason.HANDLER_MISSING:
        grace = 0  # another try cannot help
    if problem and problem.reason in _NO_ROOM:
        state = state.changed(lacks_room=True)
        problem = problem if is_proving else None
        # A node may be on its way, or a stable pod may be finishing its steps to make room.
        grace = NODE_WAIT_SECONDS
        if any(member.state is PodState.DRAINING for member in situation.stable_fleet):
            grace += candidate.stable.access.drain_timeout
    elif problem and (not is_proving or problem.reason is Reason.NOT_CONSUMING):
        stuck = (m.problem for m in situation.stable_fleet if m.state is PodState.STUCK)
        if any(each and each.reason is problem.reason for each in stuck):
            problem = None  # both releases have it, so it is not the new one's fault
    if problem is None:
        return replace(state, pod_problem_since=None)
    since = state.pod_problem_since or situation.now
    if situation.now - since < grace:
        return replace(state, pod_problem_since=since)
    return _roll_back(state, problem)


def _check_deaths(state: RolloutState, situation: Situation, candidate: Candidate) -> RolloutState:
    """Rolls back a candidate whose container dies, unless a stable one has died too.

    A container's counters die with it, so its steps would never show as failures in the evidence.
    One of its jobs may kill any release, so the verdict waits until the stable one has run those.
    """

    def newly_dead(fleet: Sequence[Member]) -> list[Member]:
        return [m for m in fleet if state.deaths.get(m.pod.name, m.pod.died) != m.pod.died]

    dead = [m for m in newly_dead(situation.candidate_fleet) if m.state is not PodState.DRAINING]
    all_pods = (*situation.stable_fleet, *situation.candidate_fleet)
    state = replace(
        state,
        deaths={member.pod.name: member.pod.died for member in all_pods},
        stable_has_died=state.stable_has_died or bool(newly_dead(situation.stable_fleet)),
    )
    if state.stable_has_died:
        return replace(state, death=None)
    if dead and state.death is None:
        pod = dead[0].pod
        message = f"The container of pod {pod.name} died."
        death = pod.problem or Problem(reason=Reason.RUNNER_CRASHING, message=message)
        return replace(state, death=death, died_at=situation.now, doubted_at=situation.now)
    if state.death is None:
        return state
    heartbeats = (member.latest for member in all_pods if member.latest)
    has_suspects = any(each.is_isolating or each.suspect_groups for each in heartbeats)
    # Its jobs may not have reached a stable pod yet, as when none is working.
    queues = situation.observation.queues if situation.observation else {}
    shared = (queues[x] for x in candidate.stable.access.task_queues() if x in queues)
    if has_suspects or any(x.orphaned or 0 < x.oldest_ms < 1000 * state.died_at for x in shared):
        return replace(state, doubted_at=situation.now)
    if situation.now - state.doubted_at < _DEATH_GRACE_SECONDS:
        return state
    return _roll_back(state, state.death)


def _roll_back(state: RolloutState, problem: Problem) -> RolloutState:
    """The problem's `logs_command` is left out, since the candidate's pods are about to go."""
    counts = f" {judge.counts(state.judging)}" if state.judging.steps else ""
    return state.moved("RolledBack", problem.reason, problem.message + counts)
