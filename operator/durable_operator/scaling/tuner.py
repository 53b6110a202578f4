"""Keeps a pool's shadows up to date, and says which rule it follows and why."""

from collections.abc import Mapping
from typing import NamedTuple

from durable_operator.scaling.rules import RULES, Rule, safe_rule, unfit_rules
from durable_operator.scaling.scores import Scores
from durable_operator.scaling.shadows import Setting, Shadows
from durable_operator.scaling.signals import Policy

_LEAST_STEPS = 20  # before any rule but the safe one is followed
# Rules differ only once their pods have started and their jobs have fallen due, a few times over.
_LEAST_ROUNDS, _LONGEST_TRIAL = 3, 1800


def basis_of(policy: Policy) -> tuple[float, float, float]:
    """Scores hold for these settings alone."""
    idle = -1 if policy.idle_timeout is None else policy.idle_timeout
    return policy.target_wait, policy.concurrency, idle


class Tuner(NamedTuple):
    basis: tuple[float, ...] = ()
    scores: Scores = Scores()
    followed: int | None = None  # an index into RULES; None is the safe rule
    shadows: Shadows | None = None
    unplayed: Mapping[str, float] = {}  # arrivals that the shadows have yet to see

    def rule(self, target: float, startup: float) -> Rule:
        return safe_rule(target, startup) if self.followed is None else RULES[self.followed]

    def after(
        self, setting: Setting, arrived: Mapping[str, float], active_at: float, now: float
    ) -> "Tuner":
        """`active_at` is when the pool last had work, before any in `arrived`."""
        if self.shadows is None:
            return self
        target, startup = setting.policy.target_wait, setting.startup
        tick = max(min(startup, target) // 5, 1)
        shadows, scores, unplayed = self.shadows, self.scores, self.unplayed

        def advance(until: float) -> None:
            nonlocal shadows, scores, unplayed
            count, seconds = sum(unplayed.values()), until - shadows.at
            quiet = 0 if count else until - active_at
            shadows, charges = shadows.after(setting, unplayed, quiet, until)
            scores, unplayed = scores.after(charges, count, seconds), {}

        # A resting pool is not read, so new jobs came in the last second of any gap. The strides
        # across it lengthen, so that a week of it takes a few dozen.
        while shadows.at + tick <= now - 1:
            lull = 0 if unplayed else shadows.at - shadows.arrived_at
            stride = max(tick, lull / (16 if shadows.has_waiting else 3))
            advance(min(shadows.at + stride, now - 1))
        if arrived:
            unplayed = {name: unplayed.get(name, 0) + arrived.get(name, 0) for name in setting.work}
        if now - shadows.at > tick - 0.2:
            advance(now)

        followed = self.followed
        trial = min(_LEAST_ROUNDS * (startup + target), _LONGEST_TRIAL)
        is_known = followed is not None or (scores.steps >= _LEAST_STEPS and scores.seconds > trial)
        if is_known and scores is not self.scores:
            followed = scores.best(
                followed, shadows.unfinished(setting), unfit_rules(target, startup)
            )
        return Tuner(self.basis, scores, followed, shadows, unplayed)

    def why(self, target: float, startup: float) -> str:
        scores, followed = self.scores, self.followed
        if followed is None:
            return "It is the safe rule, which a pool follows until it has seen enough traffic."
        safe = RULES.index(safe_rule(target, startup))
        cost = (scores.pod_seconds[followed] + 1) / (scores.pod_seconds[safe] + 1)
        on_time = max(1 - scores.late[followed] / max(scores.steps, 1), 0)
        mood = (
            "Few more real steps may be late, so being on time counts for more than usual."
            if scores.excess > 0
            else "Real steps have been on time often enough."
        )
        return (
            f"It did best of {len(RULES)} rules on a replay of about {scores.steps:,.0f} recent "
            f"steps, with {on_time:.1%} on time for {cost:.0%} of the safe rule's pod time. {mood}"
        )
