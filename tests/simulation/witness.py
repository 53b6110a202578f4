"""Checks each call of a step's code as it begins, against the calls that are really running."""

import math
from collections import Counter, defaultdict, deque

from durable_pools.wire.limits import parse_rate
from durable_pools.wire.share import PROBATION_FAILURES

NEWS_SECONDS = 1  # in which one pod's RetryAfter should reach the store, and so the other pods


class Call:
    def __init__(self, runner, runs, now):
        self.runner, self.container, self.runs, self.began_at = runner, runner.container, runs, now
        self.step = runs[0].input.step
        self.memory = 0

    def __str__(self):
        return f"{self.step.name}({', '.join(run.id for run in self.runs[:9])}) on {self.container}"


class Witness:
    def __init__(self, fleet):
        self._fleet, self._loop = fleet, fleet.loop
        self.calls = {}  # those that are running, as a set that keeps its order
        self._starts = defaultdict(deque)  # by limit: the time of each input's start, of late
        self._last_start = {}  # by limit
        self._failures = Counter()  # in a row, by container and step
        self._pauses = defaultdict(list)  # by limit: when each began and ends, and who asked

    def began(self, runner, runs):
        call = Call(runner, runs, self._loop.now)
        if self._fleet.is_over:
            return call
        self._fleet.note("began", call)
        self.calls[call] = None
        self._check_slots(call)
        for limit in call.step.limits:
            self._check_limit(call, limit)
        self._check_size(call)
        for run in runs:
            self._check_run(call, run)
            run.calls.append(call)
            run.first_began_at = min(run.first_began_at, call.began_at)
        return call

    def ended(self, call):
        if call in self.calls:
            del self.calls[call]
            for run in call.runs:
                run.calls.remove(call)
                run.ready_at = max(run.ready_at, self._loop.now)

    def deferred(self, call, seconds):
        now = self._loop.now
        self._fleet.note(f"asked to wait {seconds:g}s", call)
        for run in call.runs:
            run.deferral = now, now + seconds, call.container
            run.ready_at = now + seconds
        if any(run.is_awaited_from(call.container) for run in call.runs):
            for limit in call.step.limits:
                self._pauses[limit.name].append((now, now + seconds, call.container))

    def returned(self, call):
        del self._failures[call.container, call.step]

    def raised(self, call):
        self._failures[call.container, call.step] += 1

    def keeps_failing(self, container, step):
        return self._failures[container, step] >= PROBATION_FAILURES

    def is_paused(self, limit):
        return any(self._loop.now < until for _, until, _ in self._pauses[limit.name])

    def has_room(self, limit):
        """Whether the limit would plainly allow another start."""
        now = self._loop.now
        if any(now < until + NEWS_SECONDS for _, until, _ in self._pauses[limit.name]):
            return False
        if now < self._last_start.get(limit, -math.inf) + 3:  # a batch may be gathering
            return False
        running = sum(len(call.runs) for call in self.calls if limit in call.step.limits)
        return running < (limit.concurrency or math.inf)

    def _check_slots(self, call):
        scenario = self._fleet.scenario
        here = [each for each in self.calls if each.container is call.container]
        alike = sum(each.step is call.step for each in here)
        if scenario.concurrency != "adaptive" and alike > scenario.concurrency:
            self._fleet.fail("slots", f"{call} is one of {alike} calls of its step in that pod")
        if len(here) > (scenario.pod_cap or math.inf):
            self._fleet.fail("slots", f"{call} is one of {len(here)} calls in that pod")

    def _check_limit(self, call, limit):
        """A pod that has been silent for a lease is taken for dead, so its calls cannot count."""
        now = self._loop.now
        self._last_start[limit] = now
        if call.container.is_taken_for_dead:
            return
        counted = (x for x in self.calls if limit in x.step.limits)
        running = sum(
            len(x.runs) for x in counted if not x.container.was_given_up_since(x.began_at)
        )
        if running > (limit.concurrency or math.inf):
            self._fleet.fail("concurrency", f"with {call}, {running} run under {limit}")
        if limit.rate:
            allowance, period = parse_rate(limit.rate)
            starts = self._starts[limit.name]
            starts.extend([now] * len(call.runs))
            while starts[0] <= now - period:
                starts.popleft()
            if len(starts) > allowance:
                self._fleet.fail("rate", f"with {call}, {len(starts)} have started under {limit}")
        for since, until, asker in self._pauses[limit.name]:
            is_known = asker.could_tell_the_store(since) and not call.container.was_frozen_since(
                since
            )
            if since + NEWS_SECONDS < now < until and is_known:
                self._fleet.fail("pause", f"{call} began while {limit.name} was paused")

    def _check_size(self, call):
        """A batch of new inputs is full, if it has left a whole batch of old ones in the queue."""
        step, scenario = call.step, self._fleet.scenario
        is_held_back = step.limits or scenario.max_steps_per_runner or scenario.release_at
        if len(call.runs) >= step.batch_size or is_held_back or self._fleet.has_had_trouble:
            return
        waiting = self._fleet.backlog_of(step).waiting()
        old = sum(job.enqueued_ms < self._fleet.store.now_ms() - 200 for job in waiting)
        if old >= step.batch_size and all(x.first_began_at == math.inf for x in call.runs):
            self._fleet.fail("short batch", f"{call} has {len(call.runs)} inputs, and {old} wait")

    def _check_run(self, call, run):
        now, container = self._loop.now, call.container
        if any(other.container is container for other in run.calls):
            self._fleet.fail("overlap", f"{call} began beside an earlier call for {run.id}")
        heard_at = container.cancellations.get(run.id, math.inf)
        if heard_at + 0.01 < now and not container.was_frozen_since(heard_at):
            self._fleet.fail("cancelled", f"{call} began after {run.id}'s cancellation was heard")
        since, until, asker = run.deferral
        if now < until - 0.05 and asker.could_tell_the_store(since) and not run.was_shared:
            self._fleet.fail("early", f"{call} began {until - now:.1f}s before {run.id} asked to")
