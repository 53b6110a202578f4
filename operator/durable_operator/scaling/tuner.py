"""Keeps a pool's replay up to date, and says which rule the pool follows and why."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from durable_operator.scaling.replay import ReplayInputs, ReplayPools
from durable_operator.scaling.rules import RULES, Rule, safe_rule, unfit_rules
from durable_operator.scaling.scores import Scores
from durable_operator.scaling.signals import Policy

# A pool follows the safe rule until the replay has had this many steps, and has run for long enough
# to tell rules apart. They differ only after their pods have started and their jobs have fallen
# due, so that takes a few rounds, each of a start-up time plus a target wait.
_WARM_UP_STEPS = 20
_WARM_UP_ROUNDS = 3
_MAX_WARM_UP_SECONDS = 1800


def basis_of(policy: Policy) -> tuple[float, float, float]:
    """The settings that scores depend on. When one changes, the scores are discarded."""
    idle = -1 if policy.idle_timeout is None else policy.idle_timeout
    return policy.target_wait, policy.concurrency, idle


@dataclass(frozen=True, slots=True, kw_only=True)
class Tuner:
    basis: tuple[float, ...] = ()
    scores: Scores = field(default_factory=Scores)
    followed: int | None = None  # an index into RULES; None is the safe rule
    replay: ReplayPools | None = None  # None until the replay has started
    pending: Mapping[str, float] = field(default_factory=dict)  # arrivals not yet replayed

    def rule(self, target: float, startup: float) -> Rule:
        return safe_rule(target, startup) if self.followed is None else RULES[self.followed]

    def after(
        self,
        inputs: ReplayInputs,
        arrived: Mapping[str, float],
        arrived_since: float,
        active_at: float,
        now: float,
    ) -> "Tuner":
        """`active_at` is when the pool last had work, before any in `arrived`."""
        if self.replay is None:
            return self
        target = inputs.policy.target_wait
        tick = max(min(inputs.startup, target) // 5, 1)
        replay = self.replay
        scores = self.scores
        pending = self.pending

        def advance(until: float) -> None:
            nonlocal replay, scores, pending
            count = sum(pending.values())
            seconds = until - replay.at
            quiet = 0 if count else until - active_at
            replay, charges = replay.after(inputs, pending, quiet, until)
            scores = scores.after(charges, count, seconds)
            pending = {}

        # The time before the new jobs is replayed as empty. Each stride is a fraction of the quiet
        # time so far, so that a gap of a week takes only a few dozen.
        while replay.at + tick <= arrived_since:
            quiet_so_far = 0 if pending else replay.at - replay.arrived_at
            stride = max(tick, quiet_so_far / (16 if replay.has_waiting else 3))
            advance(min(replay.at + stride, arrived_since))
        if arrived:
            pending = {name: pending.get(name, 0) + arrived.get(name, 0) for name in inputs.work}
        if now - replay.at > tick - 0.2:  # a reading may come slightly early
            advance(now)

        followed = self.followed
        warm_up = min(_WARM_UP_ROUNDS * (inputs.startup + target), _MAX_WARM_UP_SECONDS)
        is_warm = scores.steps >= _WARM_UP_STEPS and scores.seconds > warm_up
        has_advanced = scores is not self.scores
        if has_advanced and (is_warm or followed is not None):
            unfit = unfit_rules(target, inputs.startup)
            followed = scores.best(followed, replay.backlog_pod_seconds(inputs), unfit)
        return Tuner(
            basis=self.basis, scores=scores, followed=followed, replay=replay, pending=pending
        )

    def why(self, target: float, startup: float) -> str:
        if self.followed is None:
            return "It is the safe rule, which a pool follows until it has seen enough traffic."
        scores = self.scores
        safe = RULES.index(safe_rule(target, startup))
        cost = (scores.pod_seconds[self.followed] + 1) / (scores.pod_seconds[safe] + 1)
        on_time = max(1 - scores.late[self.followed] / max(scores.steps, 1), 0)
        lateness = (
            "Real steps have been late often, so being on time counts for more than usual."
            if scores.excess_lateness > 0
            else "Real steps have been on time often enough."
        )
        return (
            f"It did best of {len(RULES)} rules on a replay of about {scores.steps:,.0f} recent "
            f"steps, with {on_time:.1%} on time for {cost:.0%} of the safe rule's pod time. "
            f"{lateness}"
        )
