"""The simple rules that a pool chooses among, and what each asks for."""

import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from durable_pools.wire.durations import format_duration

_SHORTEST_STARTUP = 5  # seconds. Quicker pods are no reason to change their number more often.
_REACTION = 2  # seconds from a job's arrival until a pod has been asked for
_NO_HEADROOM = -math.inf


class Rule(NamedTuple):
    """In `ALL`, each field is an array with a value for every rule."""

    backlog: Any  # the part of the target wait that each slot may have queued behind it
    headroom: Any  # slots are kept for the usual load, plus its chance spread times this
    spare: Any  # pods beyond those
    hold: Any  # surplus pods fall by a factor of e in this many start-up times

    @property
    def name(self) -> str:
        headroom = "none" if self.headroom == _NO_HEADROOM else self.headroom
        return f"backlog={self.backlog} headroom={headroom} spare={self.spare} hold={self.hold}"

    def hold_seconds(self, startup: float) -> Any:
        return self.hold * max(startup, _SHORTEST_STARTUP)

    def describe(self, target: float, startup: float) -> str:
        queued = format_duration(round(self.backlog * target, 1))
        parts = [f"Lets {queued} of work queue" if self.backlog else "Gives every job a slot"]
        if self.headroom != _NO_HEADROOM:
            more = f" plus {self.headroom:g} times its spread" if self.headroom else ""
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
# What a pool has learned is stored in this order.
RULES = [
    Rule(backlog, *reserve, hold)
    for backlog, reserve, hold in product((0, 0.3, 0.6, 1), _RESERVES, (0.5, 2, 8, 32, 128))
]
ALL = Rule(*np.array(RULES).T.copy())


class Work(NamedTuple):
    """What a rule is told of one step name, besides its jobs."""

    service: float  # seconds for a step; infinite when that is not known
    usual: float  # the steps that our pods have lately had running, on average
    foreign: float  # the same for other fleets on the queue
    per_pod: float  # the steps that one pod runs at once


def safe_rule(target: float, startup: float) -> Rule:
    """For a pool that has learned nothing. It needs a reserve only if a new pod would be late."""
    return Rule(0.3, _NO_HEADROOM, 0, 2) if startup + _REACTION <= target else Rule(0, 2, 1, 8)


def unfit_rules(target: float, startup: float) -> Any:
    """Where new pods come too late, running with no headroom looks cheap until it is too late."""
    return (ALL.headroom <= 0) & (startup - 1 > target)  # as measured, a second late


def slots_for_jobs(rule: Rule, jobs: Any, work: Work, target: float, startup: float) -> Any:
    """`jobs` are those that are waiting or running, in any fleet."""
    per_slot = 1 + rule.backlog * (target / work.service)
    # A backlog far beyond the usual load is late by the time that new pods are there. Each of
    # those is paid for while it starts, so it is given half as long a time of work.
    ordinary = 1.5 * (work.usual + work.foreign) + 2 * work.per_pod
    for_surge = ordinary / per_slot + jobs / (1 + startup / 2 / work.service)
    return np.minimum(jobs / per_slot, for_surge) - work.foreign


def slots_for_load(rule: Rule, work: Work, startup: float) -> Any:
    """Half a pod is taken off, so that rounding up gives the nearest number of pods.

    Chance moves a load by about its square root, and less while a pod starts if steps are long.
    """
    spread = math.sqrt(work.usual * min(startup / work.service, 1) + 1e-9)
    return rule.headroom * spread + (work.usual - work.per_pod / 2)
