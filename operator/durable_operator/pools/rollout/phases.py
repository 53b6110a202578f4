"""The phases of a guarded rollout, and everything that moves it from one to the next.

    a new spec -> Proving -> Judging -> Promoting -> Complete
                     |          |           ^
                     +----------+--> RolledBack --retry--> Proving
                                     (promote leads to Promoting from any of those three)

A candidate that cannot be compared with anything goes from Proving straight to Promoting.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from durable_operator.api.rollout import Phase, RolloutStatus
from durable_operator.model.objects import Json, Pool
from durable_operator.model.problems import Problem
from durable_operator.pools import troubles
from durable_operator.pools.fleet import NODE_WAIT, Member
from durable_operator.pools.observation import Observation
from durable_operator.pools.outcomes import Outcomes
from durable_operator.pools.rollout import judge, share
from durable_operator.pools.rollout.candidate import Candidate
from durable_operator.pools.rollout.judge import Judging, Rules, Verdict
from durable_operator.scaling.signals import PodState
from durable_pools.wire.durations import parse_duration
from durable_pools.wire.status import Feature

# Seconds.
_PATIENCE = 20  # with a candidate's pod that is in trouble, which a second try may mend
_LONGEST_GAP = 15  # between two readings that still counts as judging
_NO_ROOM = ("Unschedulable", "QuotaExceeded")
_PROVING = "A pod of the new release is being started, to see that it serves every name."
_JUDGING = "The new release is taking its share of the steps, and is compared with the stable one."


@dataclass(frozen=True, slots=True)
class RolloutState:
    status: RolloutStatus | None = None  # without the evidence, which `judging` has
    judging: Judging = field(default_factory=Judging)
    read_at: float | None = None
    busy_at: float = 0  # when a step was last seen to run, while judging
    troubled_since: float | None = None
    deaths: Mapping[str, float | None] = field(default_factory=dict)  # each pod's last
    stable_has_died: bool = False

    @classmethod
    def from_status(cls, pool_status: Json) -> "RolloutState":
        if "rollout" not in pool_status:
            return cls()
        status = RolloutStatus.model_validate(pool_status["rollout"])
        return cls(status, Judging.resumed(status.judged_seconds or 0, status.evidence or ()))

    def to_status(self) -> RolloutStatus | None:
        evidence = [each.totals for each in self.judging.steps.values()]
        seconds = round(self.judging.seconds)
        known = {"judged_seconds": seconds or None, "evidence": evidence or None}
        return self.status and self.status.model_copy(update=known)

    def phase_of(self, revision: str) -> Phase | None:
        return self.status.phase if self.status and self.status.revision == revision else None

    def moved(self, phase: Phase, reason: str, message: str) -> "RolloutState":
        assert self.status is not None
        changes = {"phase": phase, "reason": reason, "message": message}
        return replace(self, status=self.status.model_copy(update=changes), troubled_since=None)


@dataclass(frozen=True, slots=True)
class Situation:
    now: float
    pool: Pool
    revision: str  # of its spec
    candidate: Candidate | None
    obstacle: Problem | None  # why the spec cannot be applied at all
    unguarded: Problem | None  # why it is applied without being tried
    is_applied: bool  # the pool's own Deployment is as it should be
    observation: Observation | None  # None while the store cannot be read
    wanted: int  # pods, by the autoscaler
    stable_fleet: Sequence[Member]
    candidate_fleet: Sequence[Member]
    stable_outcomes: Mapping[str, Outcomes]
    candidate_outcomes: Mapping[str, Outcomes]


def advance(state: RolloutState, seen: Situation) -> RolloutState:
    if state.phase_of(seen.revision) is None:
        state = _begin(seen.revision, state.status.requested if state.status else None)
    state = _obey_request(state, seen)
    phase = state.phase_of(seen.revision)
    if phase in ("Promoting", "Complete"):
        return _promote(state, seen)
    if seen.candidate is None and seen.obstacle:
        why = seen.obstacle
        return state.moved("Proving", why.reason, why.message) if phase == "Proving" else state
    if seen.candidate is None:
        # Also when a leader promoted the candidate, and was replaced before it could say so.
        why = seen.unguarded or Problem("Stable", "The spec asks for the stable release.")
        return _promote(state.moved("Promoting", why.reason, why.message), seen)
    if phase == "RolledBack":
        return state
    if seen.observation is None or seen.pool.spec.suspend:
        return replace(state, read_at=None, troubled_since=None)
    if phase == "Proving":
        return _prove(state, seen, seen.candidate)
    return _judge(state, seen, seen.candidate, seen.observation.at)


def rules_of(pool: Pool) -> Rules:
    rollout = pool.spec.rollout
    times = map(parse_duration, (rollout.min_judging_time, rollout.max_judging_time))
    return Rules(rollout.max_slowdown, *times)


def _begin(revision: str, requested: str | None) -> RolloutState:
    status = RolloutStatus(
        phase="Proving", revision=revision, reason="Proving", message=_PROVING, requested=requested
    )
    return RolloutState(status)


def _obey_request(state: RolloutState, seen: Situation) -> RolloutState:
    """A request names a generation, so one that is left behind cannot act on a later release."""
    status, request = state.status, seen.pool.rollout_request
    assert status is not None
    if request is None or request == status.requested:
        return state
    state = replace(state, status=status.model_copy(update={"requested": request}))
    verb, generation, *_ = *request.split(), "", ""
    if generation != str(seen.pool.meta.generation):
        return state
    match verb, status.phase:
        case "promote", "Proving" | "Judging" | "RolledBack":
            message = f"The new release was promoted on request. {judge.counts(state.judging)}"
            return state.moved("Promoting", "PromotedByHand", message)
        case "abort", "Proving" | "Judging":
            message = f"The new release was stopped on request. {judge.counts(state.judging)}"
            return state.moved("RolledBack", "Aborted", message)
        case "retry", "RolledBack":
            return _begin(status.revision, request)
    return state


def _promote(state: RolloutState, seen: Situation) -> RolloutState:
    status = state.status
    assert status is not None
    staying = [m for m in seen.stable_fleet if m.state not in (PodState.DRAINING, PodState.LOST)]
    is_done = (
        seen.is_applied
        and seen.candidate is None
        and all(member.is_current for member in staying)
        and (not seen.wanted or any(member.state is PodState.WORKING for member in staying))
    )
    return state.moved("Complete", status.reason, status.message) if is_done else state


def _prove(state: RolloutState, seen: Situation, candidate: Candidate) -> RolloutState:
    proven = [
        member
        for member in seen.candidate_fleet
        if member.state is PodState.WORKING and member.is_current
        if member.latest or candidate.served is None  # only a heartbeat tells what it can do
    ]
    if not proven:
        assert state.status is not None
        if state.status.reason != "Proving":
            state = state.moved("Proving", "Proving", _PROVING)
        return _check_pods(state, seen, candidate, is_proving=True)
    if why := _why_not_judged(state, seen, candidate, proven[0]):
        return state.moved("Promoting", why.reason, why.message)
    return replace(state.moved("Judging", "Judging", _JUDGING), busy_at=seen.now)


def _judge(
    state: RolloutState, seen: Situation, candidate: Candidate, read_at: float
) -> RolloutState:
    rules, shared = rules_of(seen.pool), set(candidate.access.steps) - candidate.unshared
    own, theirs = (
        {name: each for name, each in outcomes.items() if name in shared}
        for outcomes in (seen.candidate_outcomes, seen.stable_outcomes)
    )
    elapsed = min(max(read_at - (state.read_at or read_at), 0), _LONGEST_GAP)
    judging = state.judging.after(own, theirs, elapsed, rules)
    is_busy = any(each.ended or each.running for each in (*own.values(), *theirs.values()))
    busy_at = seen.now if is_busy or state.read_at is None else state.busy_at
    state = replace(state, judging=judging, read_at=read_at, busy_at=busy_at)

    verdict = judge.verdict(judging, rules)
    if verdict is None and (why := _why_not_judged(state, seen, candidate, None)):
        verdict = judge.last_look(judging, rules) or Verdict(False, why.reason, why.message)
    if verdict and verdict.is_bad:
        return state.moved("RolledBack", verdict.reason, verdict.message)
    state = _check_deaths(_check_pods(state, seen, candidate, is_proving=False), seen)
    if verdict and state.phase_of(seen.revision) == "Judging" and not state.troubled_since:
        return state.moved("Promoting", verdict.reason, verdict.message)
    return state


def _why_not_judged(
    state: RolloutState, seen: Situation, candidate: Candidate, proven: Member | None
) -> Problem | None:
    """Why a candidate that has started cannot be compared with the stable release."""
    spec, lacks_room = seen.pool.spec, bool(state.status and state.status.lacks_room)
    wanted = share.Pods(max(seen.wanted, 1), 1)
    if candidate.unshared == set(candidate.access.steps):
        reason, why = "NothingToCompare", "it shares no step with the stable release"
    elif proven and proven.latest and Feature.SHARE not in proven.latest.features:
        reason = "ImageTooOld"
        why = "its durable-pools is too old to take a share of the steps, or to retry on stable"
    elif not share.divide_pods(spec.rollout, wanted, spec.scaling.max_replicas, lacks_room).stable:
        reason, why = "NoRoom", "there is no room to run both releases at once"
    elif _is_broken(seen.stable_fleet) and not _is_broken(seen.candidate_fleet):
        reason, why = "StableNotWorking", "no pod of the stable release is working"
    else:
        return None
    return Problem(reason, f"The new release starts, but its steps were not judged: {why}.")


def _is_broken(fleet: Sequence[Member]) -> bool:
    """Pods that have only lost sight of the store, as when it restarts, will be back."""
    staying = [member for member in fleet if member.state is not PodState.DRAINING]
    return bool(staying) and all(
        m.state is PodState.STUCK and m.trouble and m.trouble.reason != "NotConsuming"
        for m in staying
    )


def _check_pods(
    state: RolloutState, seen: Situation, candidate: Candidate, is_proving: bool
) -> RolloutState:
    """Rolls back a candidate whose pods cannot be made, or stay in trouble."""
    assert state.status is not None
    trouble = candidate.refusal or troubles.of_pods(
        seen.pool, candidate.deployment, seen.candidate_fleet, seen.now
    )
    patience: float = 0 if trouble and trouble.reason == "HandlerMissing" else _PATIENCE
    if trouble and trouble.reason in _NO_ROOM:
        state = replace(state, status=state.status.model_copy(update={"lacks_room": True}))
        trouble = trouble if is_proving else None
        # A node may be on its way, or a stable pod may be finishing its steps to make room.
        patience = NODE_WAIT + candidate.stable.access.drain_timeout * any(
            member.state is PodState.DRAINING for member in seen.stable_fleet
        )
    elif trouble and (not is_proving or trouble.reason == "NotConsuming"):
        stuck = (m.trouble for m in seen.stable_fleet if m.state is PodState.STUCK)
        if any(each and each.reason == trouble.reason for each in stuck):
            trouble = None  # both releases have it, so it is not the new one's fault
    if trouble is None:
        return replace(state, troubled_since=None)
    since = state.troubled_since or seen.now
    if seen.now - since < patience:
        return replace(state, troubled_since=since)
    return _roll_back(state, trouble)


def _check_deaths(state: RolloutState, seen: Situation) -> RolloutState:
    """A container that dies takes its counters with it, so the judge would never hear of it."""

    def died(fleet: Sequence[Member]) -> list[Member]:
        staying = (member for member in fleet if member.state is not PodState.DRAINING)
        return [m for m in staying if state.deaths.get(m.pod.name, m.pod.died) != m.pod.died]

    dead, stable_has_died = died(seen.candidate_fleet), bool(died(seen.stable_fleet))
    state = replace(
        state,
        deaths={m.pod.name: m.pod.died for m in (*seen.stable_fleet, *seen.candidate_fleet)},
        stable_has_died=state.stable_has_died or stable_has_died,
    )
    if not dead or state.stable_has_died or state.phase_of(seen.revision) != "Judging":
        return state
    message = f"The container of pod {dead[0].pod.name} died."
    return _roll_back(state, dead[0].pod.trouble or Problem("RunnerCrashing", message))


def _roll_back(state: RolloutState, trouble: Problem) -> RolloutState:
    """The candidate's pods are about to be removed, so the user is not sent to their logs."""
    message = trouble.message.partition(" For the rest: kubectl logs")[0]
    counts = f" {judge.counts(state.judging)}" if state.judging.steps else ""
    return state.moved("RolledBack", trouble.reason, message + counts)
