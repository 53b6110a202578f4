"""The phases of a guarded rollout, and everything that moves it from one to the next.

    a new spec -> Proving -> Judging -> Promoting -> Complete
                     |          |           ^
                     +----------+--> RolledBack --retry--> Proving
                                     (promote leads to Promoting from any of those three)

A candidate that cannot be compared with anything goes from Proving straight to Promoting.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from durable_operator.api.rollout import RolloutPhase, RolloutStatus
from durable_operator.model.objects import Json, Pool
from durable_operator.model.problems import Problem
from durable_operator.pools import readiness
from durable_operator.pools.fleet import NODE_WAIT_SECONDS, Member
from durable_operator.pools.observation import Observation
from durable_operator.pools.outcomes import Outcomes
from durable_operator.pools.rollout import judge, share
from durable_operator.pools.rollout.candidate import Candidate
from durable_operator.pools.rollout.judge import Judging, JudgingSettings, Verdict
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


@dataclass(frozen=True, slots=True, kw_only=True)
class RolloutState:
    status: RolloutStatus | None = None  # without the evidence, which `judging` has
    judging: Judging = field(default_factory=Judging)
    read_at: float | None = None
    busy_at: float = 0  # when a step was last seen to run, while judging
    pod_problem_since: float | None = None
    deaths: Mapping[str, float | None] = field(default_factory=dict)  # each pod's last, by name
    stable_has_died: bool = False
    death: Problem | None = None  # of a candidate's container, until it is known whose fault it was
    died_at: float = 0  # when that death was first seen
    doubted_at: float = 0  # when that death, or a job that may have caused it, was last seen

    @classmethod
    def from_status(cls, pool_status: Json) -> "RolloutState":
        if "rollout" not in pool_status:
            return cls()
        status = RolloutStatus.model_validate(pool_status["rollout"])
        judging = Judging.resumed(status.judged_seconds or 0, status.evidence or ())
        return cls(status=status, judging=judging)

    def to_status(self) -> RolloutStatus | None:
        evidence = [each.totals for each in self.judging.steps.values()]
        seconds = round(self.judging.seconds)
        known = {"judged_seconds": seconds or None, "evidence": evidence or None}
        return self.status and self.status.model_copy(update=known)

    @property
    def rolled_back(self) -> str | None:
        """The revision, while it is rolled back."""
        return self.status.revision if self.status and self.status.phase == "RolledBack" else None

    def phase_of(self, revision: str) -> RolloutPhase | None:
        return self.status.phase if self.status and self.status.revision == revision else None

    def moved(self, phase: RolloutPhase, reason: Reason, message: str) -> "RolloutState":
        assert self.status is not None
        changes = {"phase": phase, "reason": reason, "message": message}
        return replace(self, status=self.status.model_copy(update=changes), pod_problem_since=None)


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
    """All that a rollout's next move depends on, besides its own state."""

    now: float
    pool: Pool
    revision: str  # of its spec
    rolled_back: str | None  # the revision that its Deployment says was rolled back
    candidate: Candidate | None
    obstacle: Problem | None  # why the spec cannot be applied at all
    unguarded: Problem | None  # why it is applied without being tried
    is_applied: bool  # the pool's own Deployment is as it should be
    observation: Observation | None  # None while the store cannot be read
    wanted: int  # pods, by the autoscaler
    stable_fleet: Sequence[Member]
    candidate_fleet: Sequence[Member]
    died_with_jobs: Collection[str]  # the pods whose last containers did
    stable_outcomes: Mapping[str, Outcomes]
    candidate_outcomes: Mapping[str, Outcomes]


def advance(state: RolloutState, situation: Situation) -> RolloutState:
    if state.status is None:
        # The pool is new or restored. Its generations start again, so no request is meant for it.
        state = _begin(situation.revision, situation.pool.rollout_request)
        if situation.rolled_back == situation.revision:
            state = state.moved("RolledBack", Reason.ROLLED_BACK, _RESTORED)
    elif state.status.revision != situation.revision:
        state = _begin(situation.revision, state.status.requested)
    state = _obey_request(state, situation.pool)
    phase = state.phase_of(situation.revision)
    candidate = situation.candidate
    if phase in ("Promoting", "Complete"):
        return _promote(state, situation)
    if candidate is None and situation.obstacle:
        why = situation.obstacle
        return state.moved("Proving", why.reason, why.message) if phase == "Proving" else state
    if candidate is None:
        # This is also reached if a leader promoted the candidate, and died before it wrote that.
        is_stable = Problem(reason=Reason.STABLE, message="The spec asks for the stable release.")
        why = situation.unguarded or is_stable
        return _promote(state.moved("Promoting", why.reason, why.message), situation)
    if phase == "RolledBack":
        return state
    if situation.observation is None or situation.pool.spec.suspend:
        return replace(state, read_at=None, pod_problem_since=None)
    if phase == "Proving":
        return _prove(state, situation, candidate)
    return _judge(state, situation, candidate, situation.observation.at)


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
    state = replace(state, status=status.model_copy(update={"requested": request}))
    verb, generation, *_ = *request.split(), "", ""
    if generation != str(pool.meta.generation):
        return state
    match verb, status.phase:
        case "promote", "Proving" | "Judging" | "RolledBack":
            message = f"The new release was promoted on request. {judge.counts(state.judging)}"
            return state.moved("Promoting", Reason.PROMOTED_BY_HAND, message)
        case "abort", "Proving" | "Judging":
            message = f"The new release was stopped on request. {judge.counts(state.judging)}"
            return state.moved("RolledBack", Reason.ABORTED, message)
        case "retry", "RolledBack":
            return _begin(status.revision, request)
    return state


def _promote(state: RolloutState, situation: Situation) -> RolloutState:
    status = state.status
    assert status is not None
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
    if not proven:
        assert state.status is not None
        if state.status.reason is not Reason.PROVING:  # an obstacle has been removed
            state = state.moved("Proving", Reason.PROVING, _PROVING)
        return _check_pods(state, situation, candidate, is_proving=True)
    if why := _why_not_judged(state, situation, candidate, proven[0]):
        return state.moved("Promoting", why.reason, why.message)
    return replace(state.moved("Judging", Reason.JUDGING, _JUDGING), busy_at=situation.now)


def _judge(
    state: RolloutState, situation: Situation, candidate: Candidate, read_at: float
) -> RolloutState:
    settings = _judging_settings(situation.pool)
    shared = set(candidate.access.steps) - candidate.unshared
    own = {name: each for name, each in situation.candidate_outcomes.items() if name in shared}
    stable = {name: each for name, each in situation.stable_outcomes.items() if name in shared}
    elapsed = min(max(read_at - (state.read_at or read_at), 0), _MAX_COUNTED_GAP_SECONDS)
    judging = state.judging.after(own, stable, elapsed, settings)
    is_busy = any(each.ended or each.running for each in (*own.values(), *stable.values()))
    busy_at = situation.now if is_busy or state.read_at is None else state.busy_at
    state = replace(state, judging=judging, read_at=read_at, busy_at=busy_at)

    verdict = judge.verdict(judging, settings)
    if verdict is None and (why := _why_not_judged(state, situation, candidate, None)):
        unjudged = Verdict(is_bad=False, reason=why.reason, message=why.message)
        verdict = judge.final_verdict(judging, settings) or unjudged
    if verdict and verdict.is_bad:
        return state.moved("RolledBack", verdict.reason, verdict.message)
    state = _check_deaths(state, situation, candidate)
    if state.phase_of(situation.revision) == "Judging":
        state = _check_pods(state, situation, candidate, is_proving=False)
    is_in_doubt = state.pod_problem_since or state.death
    if verdict and state.phase_of(situation.revision) == "Judging" and not is_in_doubt:
        return state.moved("Promoting", verdict.reason, verdict.message)
    return state


def _judging_settings(pool: Pool) -> JudgingSettings:
    rollout = pool.spec.rollout
    return JudgingSettings(
        max_slowdown=rollout.max_slowdown,
        min_seconds=parse_duration(rollout.min_judging_time),
        max_seconds=parse_duration(rollout.max_judging_time),
    )


def _why_not_judged(
    state: RolloutState, situation: Situation, candidate: Candidate, proven: Member | None
) -> Problem | None:
    """Why a candidate that has started cannot be compared with the stable release."""
    spec = situation.pool.spec
    lacks_room = bool(state.status and state.status.lacks_room)
    wanted = share.PodCounts(stable=max(situation.wanted, 1), candidate=1)
    if candidate.unshared == set(candidate.access.steps):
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
    return Problem(reason=reason, message=message)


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
    assert state.status is not None
    # A container that has died with jobs is for `_check_deaths` to judge.
    fleet = [m for m in situation.candidate_fleet if m.pod.name not in situation.died_with_jobs]
    problem = candidate.refusal or readiness.problem_of_pods(candidate.deployment, fleet)
    grace: float = _POD_PROBLEM_GRACE_SECONDS
    if problem and problem.reason is Reason.HANDLER_MISSING:
        grace = 0  # another try cannot help
    if problem and problem.reason in _NO_ROOM:
        state = replace(state, status=state.status.model_copy(update={"lacks_room": True}))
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
