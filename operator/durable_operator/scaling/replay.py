"""One simulated pool for each rule, all fed the real pool's arrivals and advanced together.

A simulated pool has counts, not jobs: how many wait, how many run, and how many pods it has asked
for. Each count is an array with one number for every rule. So advancing all of them takes a few
dozen array operations, however much traffic there is.
"""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from durable_operator.scaling.rules import ALL, RULES, Work, slots_for_jobs, slots_for_load
from durable_operator.scaling.signals import Policy

Values = NDArray[np.float64]  # one for each rule
_Series = tuple[tuple[float, float], ...]  # times, and a running total at each

# The histories of arrivals and of pods asked for are each thinned to about this many points.
_HISTORY_POINTS = 16
# Making pods loads the cluster. Two small charges make a rule that often adds pods lose a tie.
_NEW_POD_CHARGE_SECONDS = 2
_CHURN_FACTOR = 1.04  # on the time of all of a pool's pods, for a while after it has added one
_CHURN_SECONDS = 60
_ZEROS = np.zeros(len(RULES))


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplayInputs:
    policy: Policy
    startup: float
    work: Mapping[str, Work]  # of the step names that are replayed


@dataclass(frozen=True, slots=True, kw_only=True)
class Charges:
    """What one advance has cost each rule."""

    pod_seconds: Values
    late: Values


@dataclass(frozen=True, slots=True, kw_only=True)
class _ReplayQueue:
    waiting: Values
    running: Values
    arrivals: _Series
    due: float = 0  # how many of the arrivals are older than the target wait

    @classmethod
    def starting(cls, running: int, now: float) -> "_ReplayQueue":
        return cls(waiting=_ZEROS, running=_ZEROS + running, arrivals=((now, 0),))

    @property
    def is_overdue(self) -> NDArray[np.bool_]:
        not_yet_due = self.arrivals[-1][1] - self.due
        return self.waiting > not_yet_due + 0.5

    def after(
        self, arrived: float, slots: Values, work: Work, target: float, now: float, chance: float
    ) -> tuple["_ReplayQueue", Values]:
        """Also returns how many jobs have just become late. `chance` is random, from 0 to 1."""
        seconds = now - self.arrivals[-1][0]
        jobs = self.waiting + self.running + arrived
        steps_per_slot = seconds / work.service
        if steps_per_slot < 1:
            done = np.maximum(self.running, np.minimum(slots, jobs - arrived / 2)) * steps_per_slot
        else:
            unfinished = arrived * (1 - math.exp(-steps_per_slot)) / steps_per_slot
            done = np.minimum(np.maximum(slots, self.running) * steps_per_slot, jobs - unfinished)
        # Only whole jobs finish, so 0.3 of a job is rounded to 1 with a chance of 30%, and
        # otherwise to 0. Every rule gets the same random number, so that luck favours none.
        done = np.minimum(np.floor(done + chance), jobs)
        jobs -= done
        running = np.maximum(np.minimum(slots, jobs), self.running - done)
        waiting = jobs - running

        total = self.arrivals[-1][1] + arrived
        arrivals = _extended(self.arrivals, (now, total), target)
        due = max(_total_at(arrivals, now - target + seconds / 2), self.due)
        # Jobs start in order. So if 7 wait and only 5 came within the target wait, 2 are late.
        late = np.minimum(np.maximum(waiting - (total - due), 0), due - self.due)
        return _ReplayQueue(waiting=waiting, running=running, arrivals=arrivals, due=due), late


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplayPools:
    at: float
    arrived_at: float  # when a job last arrived
    queues: Mapping[str, _ReplayQueue]
    recent_peak: Values  # the most pods lately needed, decaying
    pods: Values
    grown_at: Values
    asked_at: tuple[float, ...]
    asked: NDArray[np.float64]  # the pods asked for from each of those times on, a row for each

    @classmethod
    def starting(
        cls, pods: int, recent_peak: float, running: Mapping[str, int], now: float
    ) -> "ReplayPools":
        """Each simulated pool begins as a copy of the real one."""
        all_pods = _ZEROS + pods
        return cls(
            at=now,
            arrived_at=now,
            queues={name: _ReplayQueue.starting(count, now) for name, count in running.items()},
            recent_peak=_ZEROS + recent_peak,
            pods=all_pods,
            grown_at=_ZEROS - math.inf,
            asked_at=(now,),
            asked=all_pods[None],
        )

    @property
    def has_waiting(self) -> bool:
        return any(queue.waiting.any() for queue in self.queues.values())

    def backlog_pod_seconds(self, inputs: ReplayInputs) -> Values:
        """What each pool's waiting jobs will cost, so that putting work off looks no cheaper."""
        cost = _ZEROS
        for name, queue in self.queues.items():
            if work := inputs.work.get(name):
                cost = np.maximum(cost, queue.waiting * (work.service / work.per_pod))
        return cost

    def after(
        self, inputs: ReplayInputs, arrived: Mapping[str, float], quiet: float, now: float
    ) -> tuple["ReplayPools", Charges]:
        """`quiet` is how long the real pool had been without work by `now`."""
        policy = inputs.policy
        startup = inputs.startup
        seconds = now - self.at
        # Kubernetes removes starting pods first. So the pods that are ready now are the fewest that
        # were asked for at any moment in the last start-up time (which is measured a second late).
        first = max(sum(at <= self.at - startup + 1 for at in self.asked_at) - 1, 0)
        asked_at = self.asked_at[first:]
        asked = self.asked[first:]
        ready = asked.min(axis=0)
        chance = random.Random(now).random()

        queues = {}
        late = busy = _ZEROS
        needed = _ZEROS + any(arrived.values())
        overdue = _ZEROS > 0
        for name, work in inputs.work.items():
            queue = self.queues.get(name) or _ReplayQueue.starting(0, self.at)
            slots = ready * work.per_pod + work.foreign
            queue, just_late = queue.after(
                arrived.get(name, 0), slots, work, policy.target_wait, now, chance
            )
            jobs = queue.waiting + queue.running
            for_jobs = slots_for_jobs(ALL, jobs, work, policy.target_wait, startup)
            wanted = np.maximum(for_jobs, slots_for_load(ALL, work, startup))
            needed = np.maximum(needed, wanted / work.per_pod)
            busy = np.maximum(busy, (queue.running - work.foreign) / work.per_pod)
            overdue = overdue | queue.is_overdue
            late = late + just_late
            queues[name] = queue

        # These lines do for every rule what `decide` does for the real pool.
        needed = np.minimum(np.ceil(needed - 1e-9) + ALL.spare, policy.max_replicas)
        peak = np.maximum(needed, self.recent_peak * np.exp(-seconds / ALL.hold_seconds(startup)))
        if quiet >= policy.longest_idle:
            peak = peak * (busy + overdue > 0)
        keeps_last_pod = policy.idle_timeout is not None and quiet < policy.idle_timeout
        least = max(policy.min_replicas, policy.must_stay_awake, keeps_last_pod)
        pods = np.maximum(np.maximum(np.floor(peak + 0.5), least), self.pods * overdue)

        added = np.maximum(pods - self.pods, 0)
        grown_at = np.where(added, now, self.grown_at)
        paid_pods = np.maximum(pods, np.ceil(busy))  # a removed pod still finishes its steps
        paid_seconds = np.where(grown_at > now - _CHURN_SECONDS, _CHURN_FACTOR * seconds, seconds)
        if now - asked_at[-1] < startup / _HISTORY_POINTS:
            asked = np.concatenate((asked[:-1], np.minimum(asked[-1:], pods)))
        else:
            asked_at = (*asked_at, now)
            asked = np.concatenate((asked, pods[None]))
        advanced = ReplayPools(
            at=now,
            arrived_at=now if any(arrived.values()) else self.arrived_at,
            queues=queues,
            recent_peak=peak,
            pods=pods,
            grown_at=grown_at,
            asked_at=asked_at,
            asked=asked,
        )
        pod_seconds = paid_pods * paid_seconds + _NEW_POD_CHARGE_SECONDS * added
        return advanced, Charges(pod_seconds=pod_seconds, late=late)


def _extended(points: _Series, newest: tuple[float, float], span: float) -> _Series:
    """Adds a point, and keeps only enough of the others to cover the last `span` seconds."""
    while len(points) > 1 and points[1][0] <= newest[0] - span:
        points = points[1:]
    if len(points) > 1 and newest[0] - points[-2][0] < span / _HISTORY_POINTS:
        points = points[:-1]
    return (*points, newest)


def _total_at(points: _Series, when: float) -> float:
    """By linear interpolation."""
    before = points[0]
    for point in points[1:]:
        if point[0] > when:
            part = max(when - before[0], 0) / (point[0] - before[0])
            return before[1] + part * (point[1] - before[1])
        before = point
    return before[1]
