"""One imagined pool for each rule, all fed the real pool's arrivals and advanced together.

A shadow has counts, not jobs: how many wait, how many run, and how many pods it has asked for. So
a step forward is a few dozen array operations, however much traffic there is.
"""

import math
import random
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from durable_operator.scaling.rules import ALL, RULES, Work, slots_for_jobs, slots_for_load
from durable_operator.scaling.signals import Policy

Values = NDArray[np.float64]  # one for each rule

_POINTS = 16  # that are kept of the last start-up time's pods, and of the last target's arrivals
# Making pods loads the cluster, so a rule that keeps doing so has to be a little cheaper to win.
_POD_START = 2  # seconds added to each new pod's time
_RESTLESS, _RESTLESS_FOR = 1.04, 60  # on all of its pods' time, for some seconds after a new one
_NONE = np.zeros(len(RULES))


class Setting(NamedTuple):
    policy: Policy
    startup: float
    work: Mapping[str, Work]  # of the step names that are replayed


class Charges(NamedTuple):
    """What one step forward has cost each rule."""

    pod_seconds: Values
    late: Values


class _Queue(NamedTuple):
    waiting: Values
    running: Values
    arrivals: tuple[tuple[float, float], ...]  # times, and how many jobs had come by each
    due: float = 0  # how many of those have been judged on time or late

    def after(
        self, arrived: float, slots: Values, work: Work, target: float, now: float, chance: float
    ) -> tuple["_Queue", Values]:
        """Also returns how many jobs have just become late."""
        seconds = now - self.arrivals[-1][0]
        jobs, turns = self.waiting + self.running + arrived, seconds / work.service
        if turns < 1:
            done = np.maximum(self.running, np.minimum(slots, jobs - arrived / 2)) * turns
        else:
            unfinished = arrived * (1 - math.exp(-turns)) / turns
            done = np.minimum(np.maximum(slots, self.running) * turns, jobs - unfinished)
        # Whole jobs finish. Rounding by chance keeps the average, and all rules have the same luck.
        done = np.minimum(np.floor(done + chance), jobs)
        jobs -= done
        running = np.maximum(np.minimum(slots, jobs), self.running - done)
        waiting = jobs - running

        total = self.arrivals[-1][1] + arrived
        arrivals = _extended(self.arrivals, (now, total), target)
        due = max(_count_at(arrivals, now - target + seconds / 2), self.due)
        # Jobs start in order, so any that wait beyond those which are not yet due are late.
        late = np.minimum(np.maximum(waiting - (total - due), 0), due - self.due)
        return _Queue(waiting, running, arrivals, due), late


class Shadows(NamedTuple):
    at: float
    arrived_at: float
    queues: Mapping[str, _Queue]
    held: Values  # the most pods lately needed, decaying
    pods: Values
    grown_at: Values
    asked_at: tuple[float, ...]
    asked: NDArray[np.float64]  # the pods from each of those times on, a row for each

    @classmethod
    def like(cls, pods: int, held: float, running: Mapping[str, int], now: float) -> "Shadows":
        """All begin as the real pool is."""
        queues = {name: _Queue(_NONE, _NONE + n, ((now, 0),)) for name, n in running.items()}
        each = _NONE + pods
        return cls(now, now, queues, _NONE + held, each, _NONE - math.inf, (now,), each[None])

    @property
    def has_waiting(self) -> bool:
        return any(queue.waiting.any() for queue in self.queues.values())

    def unfinished(self, setting: Setting) -> Values:
        """The pod-seconds that each shadow's waiting jobs will take, however long they wait."""
        owed = _NONE
        for name, queue in self.queues.items():
            if work := setting.work.get(name):
                owed = np.maximum(owed, queue.waiting * (work.service / work.per_pod))
        return owed

    def after(
        self, setting: Setting, arrived: Mapping[str, float], quiet: float, now: float
    ) -> tuple["Shadows", Charges]:
        """`quiet` is how long the real pool had been without work by `now`."""
        policy, startup, seconds = setting.policy, setting.startup, now - self.at
        # Pods that are not yet ready are the first to go, so the ready ones are the fewest that
        # were asked for at any moment in the last start-up time. That is measured a second late.
        first = max(sum(at <= self.at - startup + 1 for at in self.asked_at) - 1, 0)
        asked_at, asked = self.asked_at[first:], self.asked[first:]
        ready, chance = asked.min(axis=0), random.Random(now).random()

        queues, late, busy = {}, _NONE, _NONE
        needed, overdue = _NONE + any(arrived.values()), _NONE > 0
        for name, work in setting.work.items():
            queue = self.queues.get(name) or _Queue(_NONE, _NONE, ((self.at, 0),))
            slots = ready * work.per_pod + work.foreign
            queue, just_late = queue.after(
                arrived.get(name, 0), slots, work, policy.target_wait, now, chance
            )
            jobs = queue.waiting + queue.running
            for_jobs = slots_for_jobs(ALL, jobs, work, policy.target_wait, startup)
            wanted = np.maximum(for_jobs, slots_for_load(ALL, work, startup))
            needed = np.maximum(needed, wanted / work.per_pod)
            busy = np.maximum(busy, (queue.running - work.foreign) / work.per_pod)
            overdue = overdue | (queue.waiting > queue.arrivals[-1][1] - queue.due + 0.5)
            queues[name], late = queue, late + just_late

        needed = np.minimum(np.ceil(needed - 1e-9) + ALL.spare, policy.max_replicas)
        held = np.maximum(needed, self.held * np.exp(-seconds / ALL.hold_seconds(startup)))
        if quiet >= policy.longest_idle:
            held = held * (busy + overdue > 0)
        keeps_last_pod = policy.idle_timeout is not None and quiet < policy.idle_timeout
        least = max(policy.min_replicas, policy.must_stay_awake, keeps_last_pod)
        pods = np.maximum(np.maximum(np.floor(held + 0.5), least), self.pods * overdue)

        added = np.maximum(pods - self.pods, 0)
        grown_at = np.where(added, now, self.grown_at)
        paid = np.maximum(pods, np.ceil(busy))  # a pod that is let go still finishes its steps
        rate = np.where(grown_at > now - _RESTLESS_FOR, _RESTLESS * seconds, seconds)
        if now - asked_at[-1] < startup / _POINTS:
            asked = np.concatenate((asked[:-1], np.minimum(asked[-1:], pods)))
        else:
            asked_at, asked = (*asked_at, now), np.concatenate((asked, pods[None]))
        arrived_at = now if any(arrived.values()) else self.arrived_at
        shadows = Shadows(now, arrived_at, queues, held, pods, grown_at, asked_at, asked)
        return shadows, Charges(paid * rate + _POD_START * added, late)


def _extended(
    points: tuple[tuple[float, float], ...], newest: tuple[float, float], span: float
) -> tuple[tuple[float, float], ...]:
    """Enough points to cover the last `span` seconds, and a bounded number of them."""
    while len(points) > 1 and points[1][0] <= newest[0] - span:
        points = points[1:]
    is_crowded = len(points) > 1 and newest[0] - points[-2][0] < span / _POINTS
    return (*points[: len(points) - is_crowded], newest)


def _count_at(points: tuple[tuple[float, float], ...], when: float) -> float:
    before = points[0]
    for point in points[1:]:
        if point[0] > when:
            part = max(when - before[0], 0) / (point[0] - before[0])
            return before[1] + part * (point[1] - before[1])
        before = point
    return before[1]
