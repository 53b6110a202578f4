"""What a guarded rollout remembers from one plan to the next, and what each plan tells it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from durable_operator.api.rollout import RolloutPhase, RolloutStatus
from durable_operator.model.objects import Json, Pool
from durable_operator.model.problems import Problem
from durable_operator.pools.fleet import Member
from durable_operator.pools.observation import Observation
from durable_operator.pools.outcomes import Outcomes
from durable_operator.pools.rollout.candidate import Candidate
from durable_operator.pools.rollout.judge import Judging
from durable_operator.pools.served import Served
from durable_operator.reasons import Reason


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
    # On probation: since when each step has been failing too often.
    failing_since: Mapping[str, float] = field(default_factory=dict)
    # On probation: the pod and the time of each container's death for lack of memory.
    oom_kills: frozenset[tuple[str, float | None]] = frozenset()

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

    @property
    def has_set_aside(self) -> bool:
        """Whether the release that the spec replaced has given way to the one before it."""
        return bool(self.status and self.status.interrupted and self.status.interrupted.set_aside)

    def phase_of(self, revision: str) -> RolloutPhase | None:
        return self.status.phase if self.status and self.status.revision == revision else None

    def has_promoted(self, revision: str) -> bool:
        return self.phase_of(revision) in ("Promoting", "Complete")

    def changed(self, **fields: object) -> "RolloutState":
        """With these fields of its status."""
        assert self.status is not None
        return replace(self, status=self.status.model_copy(update=fields))

    def moved(self, phase: RolloutPhase, reason: Reason, message: str) -> "RolloutState":
        state = self.changed(phase=phase, reason=reason, message=message)
        if phase == "Promoting":
            state = state.changed(interrupted=None)
        return replace(state, pod_problem_since=None)


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
    """All that a rollout's next move depends on, besides its own state."""

    now: float
    pool: Pool
    revision: str  # of its spec
    steps: Sequence[str]  # that the pool's own Deployment serves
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
    current_outcomes: Mapping[str, Outcomes]  # the same, without the pods that are being replaced
    candidate_outcomes: Mapping[str, Outcomes]
    served: Served
