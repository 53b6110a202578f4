"""The simple rules that a pool chooses among, and what each asks for."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from durable_pools.wire.durations import format_duration

# A rule's hold is measured in start-up times. A quicker start counts as this long, or a pool of
# very quick pods would change its size every second.
_MIN_STARTUP_SECONDS = 5
_REACTION_SECONDS = 2  # from a job's arrival until a pod has been asked for
_NO_HEADROOM = -math.inf


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    """Each field is a number. In `ALL`, each is an array with one number for every rule."""

    backlog: Any  # the fraction of the target wait that may be queued behind each slot
    headroom: Any  # slots are kept for the usual load plus this many standard deviations
    spare: Any  # pods beyond those that the jobs or the load need
    hold: Any  # surplus pods decay by a factor of e in this many start-up times

    @property
    def name(self) -> str:
        headroom = "none" if self.headroom == _NO_HEADROOM else self.headroom
        return f"backlog={self.backlog} headroom={headroom} spare={self.spare} hold={self.hold}"

    def hold_seconds(self, startup: float) -> Any:
        return self.hold * max(startup, _MIN_STARTUP_SECONDS)

    def describe(self, target: float, startup: float) -> str:
        queued = format_duration(round(self.backlog * target, 1))
        parts = [f"Lets {queued} of work queue" if self.backlog else "Gives every job a slot"]
        if self.headroom != _NO_HEADROOM:
            more = f" plus {self.headroom:g} standard deviations" if self.headroom else ""
            parts.append(f"keeps slots for the usual load{more}")
        if self.spare:
            parts.append(f"keeps {self.spare} spare pod{'s' * (self.spare > 1)}")
        half_life = format_duration(round(self.hold_seconds(startup) * math.log(2)))
        return f"{', '.join(parts)}, and lets half of its surplus pods go every {half_life}."


_RESERVES = [  # headroom and spare
    *product((_NO_HEADROOM, 0.5), (0, 1, 2)),
    *product((0, 1, 2, 3), (0,)),
    (2, 1),
]
# The stored record has a score for each rule in this order, so a change needs a migration.
RULES = [
    Rule(backlog=backlog, headroom=headroom, spare=spare, hold=hold)
    for backlog, (headroom, spare), hold in product(
        (0, 0.3, 0.6, 1), _RESERVES, (0.5, 2, 8, 32, 128)
    )
]
ALL = Rule(
    backlog=np.array([rule.backlog for rule in RULES], float),
    headroom=np.array([rule.headroom for rule in RULES], float),
    spare=np.array([rule.spare for rule in RULES], float),
    hold=np.array([rule.hold for rule in RULES], float),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Work:
    """What a rule is told of one step name, besides its jobs."""

    service: float  # seconds for a step; infinite when that is not known
    usual: float  # the steps that our pods have lately had running, on average
    foreign: float  # the same for other workers on the queue
    per_pod: float  # the steps that one pod runs at once


def safe_rule(target: float, startup: float) -> Rule:
    """For a pool that has learned nothing. It keeps a reserve only if a new pod would be late."""
    if startup + _REACTION_SECONDS <= target:
        return Rule(backlog=0.3, headroom=_NO_HEADROOM, spare=0, hold=2)
    return Rule(backlog=0, headroom=2, spare=1, hold=8)


def unfit_rules(target: float, startup: float) -> Any:
    """A mask of the rules that may not be followed, however well they have scored.

    If a new pod takes longer than the target to start, every step of a burst that finds no free
    slot is late. A rule with no headroom scores well until that burst comes, so it is ruled out.
    """
    real_startup = startup - 1  # the operator sees a pod working about a second after it is
    return (ALL.headroom <= 0) & (real_startup > target)


def slots_for_jobs(rule: Rule, jobs: Any, work: Work, target: float, startup: float) -> Any:
    """`jobs` are those that are waiting or running, in any fleet."""
    per_slot = 1 + rule.backlog * (target / work.service)
    # A backlog far beyond the usual load will be late whatever is done, and each pod added for it
    # is paid for while it starts. So such a surge gets fewer slots: each is given half a start-up
    # time of queued work. With 1 s steps and a 20 s start, 1,100 jobs get 100 extra slots.
    ordinary = 1.5 * (work.usual + work.foreign) + 2 * work.per_pod
    for_surge = ordinary / per_slot + jobs / (1 + startup / 2 / work.service)
    return np.minimum(jobs / per_slot, for_surge) - work.foreign


def slots_for_load(rule: Rule, work: Work, startup: float) -> Any:
    """The slots for the usual load and the rule's headroom.

    The standard deviation of a load is about its square root. Steps that outlast a pod's start-up
    change the load more slowly, so only a part of that deviation needs a reserve.

    The caller rounds up to whole pods, so half a pod is subtracted to make that round to nearest:
    a load of 4.4 with 4 slots to a pod is (4.4 - 2) / 4 = 0.6, which gives one pod, not two.
    """
    spread = math.sqrt(work.usual * min(startup / work.service, 1) + 1e-9)
    return rule.headroom * spread + (work.usual - work.per_pod / 2)
