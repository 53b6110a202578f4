"""Everything that can happen to a job in this worker.

A claimed job has a step, which takes a slot, and a lease. `JobTable` follows the step:

    claim -> WAITING --start--> RUNNING --finish, reject--> ended, and its result is settled
              | ^ ^              | | |
              | | +----crash-----+ | +--timeout--> ended, and OVERDUE until the runner lets go
              | +--resume-- DEFERRED <--RetryAfter
              +--cancel, no runner in time, lease lost--> ended

A deferred job keeps its lease, but has no slot and no permits. It can end as a waiting one
can. A job with limits that must start a second time is deferred too, to get new permits.

On a rollout's candidate with `retryOnStable`, a step that fails or crashes is handed back with no
result. A running step whose lease is lost is cancelled, and keeps its slot until it stops.

Each step ends with a settlement, and leases.py follows the lease from there. Nothing here does I/O
or reads a clock: commands go to `RunnerState.send`, and settlements wait to be collected.
"""

import logging
import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from itertools import count

from durable_pools.logs import about
from durable_pools.queues.jobs import Action, Job, Settlement
from durable_pools.runner.messages import AskStarted, Cancel, Deferred, Finished, Rejected, Start
from durable_pools.supervisor.answers import Rules
from durable_pools.supervisor.leases import Leases
from durable_pools.supervisor.records import Entry, Isolation, RunnerState, ServedName
from durable_pools.supervisor.rollout import Rollout
from durable_pools.wire.limits import MIN_RETRY_AFTER
from durable_pools.wire.messages import (
    Json,
    cancellation,
    timeout_failure,
)
from durable_pools.wire.share import Share
from durable_pools.wire.status import MAX_POISONS, Poison

log = logging.getLogger(__name__)

# Seconds for which a job may wait for a runner before it is handed back for another pod to run.
# The suspects of a crash get longer, since clearing them here costs them no stall.
MAX_WAIT = 1
MAX_SUSPECT_WAIT = 10


class JobTable:
    """The jobs whose steps have not ended."""

    def __init__(
        self,
        names: Mapping[str, ServedName],
        rules: Rules,
        on_end: Callable[[Entry, bool, float], None],
        rollout: Rollout | None = None,
    ) -> None:
        """`names` is keyed by queue. `on_end` hears whether each step ended well, and when."""
        self.names = names
        self.leases = Leases()
        self.rollout = rollout or Rollout()
        self.entries: dict[int, Entry] = {}  # by ticket, oldest first
        self.waiting: list[Entry] = []  # in the order in which they should start
        self.deferred: dict[Job, Entry] = {}  # these are not in `entries`
        self.poisons: deque[Poison] = deque(maxlen=MAX_POISONS)
        self.draining = False
        self.next_timeout = math.inf  # `expire` should be called no later than this
        self.handed_back_at = -math.inf  # when a job last went back for want of a runner
        self._rules = rules
        self._on_end = on_end
        self._tickets = count()
        self._store_clock_offset_ms = 0.0

    def claim(self, jobs: Sequence[Job], now: float, store_ms: int) -> list[Entry]:
        """Returns the entries that now wait for a runner. `store_ms` is the store's clock."""
        self.leases.hold(jobs)
        self._store_clock_offset_ms = store_ms - now * 1000
        limits, deadline, admitted = self._rules.limits, now + MAX_WAIT, []
        for job, ticket in zip(jobs, self._tickets, strict=False):
            name = self.names[job.queue]
            if self.rollout.is_active and self.rollout.declines(job, name, now):
                if job.permits:
                    self.leases.permits.give_back(job)
                self.leases.settle(Settlement(Action.RELEASE, job))
                continue
            self._admit(entry := Entry(ticket, job, name, limits, now, deadline), now)
            waited_ms = store_ms - job.enqueued_ms
            name.waits.add(waited_ms / 1000 if waited_ms > 0 else 0)
            if job.doomed:
                self._give_up(entry, job.doomed, now)
            elif self.draining:  # the call that claimed it was already on its way
                self._hand_back([entry], now)
            elif job.size > limits.max_bytes:
                self._fail(entry, f"the task {limits.too_large(job.size)}", now, retryable=False)
            else:
                admitted.append(entry)
        if stalled := [entry for entry in admitted if entry.job.stalls]:
            admitted = self._isolate(stalled[0], admitted, now)
        self.waiting += admitted
        return admitted

    def start(self, runner: RunnerState, entries: Sequence[Entry], now: float) -> None:
        """Give waiting jobs to a runner, as the scheduler has decided: one batch, or no batch."""
        runner.send(Start([(entry.ticket, entry.job.data) for entry in entries]))
        runner.steps_left -= len(entries)
        runner.isolation, runner.isolated_at = entries[0].isolation, now
        if entries[0].name.batching:
            entries[0].name.batches[entries[0].ticket] = len(entries)
        limited = []
        for entry in entries:
            entry.runner, entry.deadline = runner, math.inf
            if entry.name.batching:
                entry.batch = entries[0].ticket
            if entry.job.permits:
                self.leases.permits.starting(entry.job)
                limited.append(entry.ticket)
            runner.jobs[entry.ticket] = entry
            if entry.name.timeouts:
                entry.deadline = now + _timeout_of(entry)
                self.next_timeout = min(self.next_timeout, entry.deadline)
            if entry.cancelled:
                runner.send(Cancel(entry.ticket))
        if limited:
            runner.send(AskStarted(limited))
        self.waiting = [entry for entry in self.waiting if entry.runner is None]

    def restart_timeouts(self, entries: Iterable[Entry], now: float) -> None:
        for entry in entries:
            entry.deadline = min(now + _timeout_of(entry), self.rollout.hangs_at(entry))

    def finish(self, runner: RunnerState, report: Finished, now: float) -> None:
        if entry := self._take(runner, report.ticket):
            reply = self._rules.address(entry.job, report.kind, report.payload)
            settlement = Settlement(Action.COMPLETE, entry.job, reply)
            self._end(entry, settlement, report.ok, now, report.error_type)

    def retry_after(self, runner: RunnerState, report: Deferred, now: float) -> None:
        if (entry := runner.jobs.get(report.failure.ticket)) is None or entry.head is None:
            return self.finish(runner, report.failure, now)
        seconds, most = max(report.seconds, MIN_RETRY_AFTER), self._rules.max_retry_after
        self.leases.permits.pause((limit.name for limit in entry.name.limits), min(seconds, most))
        if entry.first_deferred_at is None:
            entry.first_deferred_at = now
        if now + seconds - entry.first_deferred_at > most:
            log.warning("the step may not be put off any longer", extra=about(entry.head))
            return self.finish(runner, report.failure, now)
        if self._take(runner, entry.ticket):
            if entry.cancelled:
                return self._answer(entry, cancellation(entry.head.run_id), now)
            self._defer(entry, now + seconds, now)
        return None

    def resume(self, jobs: Sequence[Job], now: float) -> None:
        """These deferred jobs have their permits, and the scheduler has found them slots."""
        for job in jobs:
            if entry := self.deferred.pop(job, None):
                entry.claimed_at = now
                entry.deadline = now + (MAX_SUSPECT_WAIT if entry.isolation else MAX_WAIT)
                self._admit(entry, now)
                self.waiting.append(entry)
            elif job.permits:  # it has ended since they were asked for
                self.leases.permits.give_back(job)

    def reject(self, runner: RunnerState, report: Rejected, now: float) -> None:
        if entry := self._take(runner, report.ticket):
            self._fail(entry, report.reason, now, retryable=False)

    def cancel(self, entries: Iterable[Entry], now: float) -> None:
        """These jobs' runs were cancelled. A step that has not started never does."""
        for entry in entries:
            entry.cancelled = True
            if entry.runner:
                entry.runner.send(Cancel(entry.ticket))
            elif entry.head and entry.head.step_id is not None:
                self._answer(entry, cancellation(entry.head.run_id), now)
        self._tidy_waiting()

    def lose(self, jobs: set[Job]) -> None:
        """These jobs' leases are gone, so whatever their steps return would be thrown away."""
        for entry in [entry for entry in self.unended() if entry.job in jobs]:
            if entry.runner:
                entry.cancelled = True
                entry.runner.send(Cancel(entry.ticket))
            else:
                self._remove(entry)
        self._tidy_waiting()

    def expire(self, now: float) -> None:
        """Fail the steps that are past their timeouts, and give up jobs that found no runner."""
        if now >= self.next_timeout:
            overdue = [
                (entry, runner) for entry, runner in self._running() if now >= entry.deadline
            ]
            sizes = Counter(entry.batch for entry, _ in overdue)
            for entry, runner in overdue:
                self._time_out(entry, runner, now, entry.batch is None or sizes[entry.batch] == 1)
            self.next_timeout = min(
                (each.deadline for each, _ in self._running()), default=math.inf
            )
        if late := [entry for entry in self.waiting if now >= entry.deadline]:
            log.info("handing back %d jobs that cannot start here yet", len(late))
            self._hand_back(late, now)
            self.handed_back_at = now

    def crash(self, runner: RunnerState, how: str, now: float) -> None:
        """A runner died. A job is blamed only if nothing else was running there."""
        was_alone = len(runner.jobs) == 1 and not runner.overdue
        entries = [each for ticket in list(runner.jobs) if (each := self._take(runner, ticket))]
        runner.overdue.clear()
        if retried := [each for each in entries if self.rollout.retries(each.job, each.name)]:
            self._end(retried[-1], Settlement(Action.RELEASE, retried[-1].job), False, now, "Crash")
            self._hand_back(retried[:-1], now)  # one crash counts as one failure
            entries = [entry for entry in entries if entry not in retried]
        for entry in entries:  # each goes to the front, since the newest is the likeliest cause
            if was_alone:
                self._blame(entry, how, now)
            if entry.ticket in self.entries:
                self._rerun_alone(entry, now)

    def obey(self, share: Share | None) -> None:
        self.rollout.obey(share)
        for entry, _ in self._running() if share and share.hanging_after else ():
            entry.deadline = min(entry.deadline, self.rollout.hangs_at(entry))
            self.next_timeout = min(self.next_timeout, entry.deadline)

    def store_ms(self, now: float) -> float:
        """The store's clock."""
        return now * 1000 + self._store_clock_offset_ms

    def unended(self) -> list[Entry]:
        return [*self.entries.values(), *self.deferred.values()]

    def drain(self, now: float) -> None:
        """Go on with the jobs that have slots, and hand back all others, now and from now on."""
        self.draining = True
        self._hand_back(list(self.deferred.values()), now)

    def hand_back_all(self, now: float) -> None:
        """Call this only once the runners are dead, or two copies of a step could overlap."""
        for entry, runner in list(self._running()):
            self._take(runner, entry.ticket)
        self._hand_back(self.unended(), now)

    @property
    def is_finished(self) -> bool:
        """No step is left whose result could be published."""
        return not any(entry.job in self.leases.held for entry in self.entries.values())

    def _isolate(self, stalled: Entry, claimed: list[Entry], now: float) -> list[Entry]:
        """A job that has stalled may be what killed its last pod, and may kill this one too.

        Any other job that the pod then held, even unstarted, would be counted as stalled with it.
        """
        self._hand_back([*self.deferred.values(), *(x for x in claimed if x is not stalled)], now)
        stalled.isolation = Isolation.POD
        if len(self.entries) == 1:  # it waits only for the store to take the other jobs back
            stalled.deadline = now + MAX_SUSPECT_WAIT
        return [stalled]

    def _running(self) -> Iterator[tuple[Entry, RunnerState]]:
        return ((entry, entry.runner) for entry in self.entries.values() if entry.runner)

    def _take(self, runner: RunnerState, ticket: int) -> Entry | None:
        """Take a job off its runner. Returns it unless it has timed out or lost its lease."""
        if (entry := runner.jobs.pop(ticket, None)) is None:
            runner.overdue.pop(ticket, None)
            return None
        if entry.isolation:
            runner.isolation = Isolation.NONE
        if entry.batch is not None:
            entry.name.leave_batch(entry)
        if entry.job not in self.leases.held:
            self._remove(entry)
            return None
        return entry

    def _time_out(self, entry: Entry, runner: RunnerState, now: float, was_alone: bool) -> None:
        runner.send(Cancel(entry.ticket))
        is_ours = self._take(runner, entry.ticket) is not None
        runner.overdue[entry.ticket] = timed_out = copy(entry)
        if is_ours and not (was_alone or self.rollout.retries(entry.job, entry.name)):
            # Any input of its batch may be the one that hangs. The runner still has its ticket.
            entry.ticket = next(self._tickets)
            self.entries[entry.ticket] = self.entries.pop(timed_out.ticket)
            self._rerun_alone(entry, now)
        elif is_ours:
            limit = _timeout_of(entry)  # a condemned candidate gives up on steps that have none
            error = timeout_failure(limit if limit < math.inf else round(now - entry.claimed_at))
            log.warning("%s", error["message"], extra=about(entry.head))
            self._answer(entry, error, now, "Timeout")

    def _rerun_alone(self, entry: Entry, now: float) -> None:
        entry.runner = None
        entry.isolation = max(entry.isolation, Isolation.RUNNER)
        if entry.job.permits:
            self._defer(entry, now, now)
        else:
            # With no stalls allowed, it could not be handed back with the mark of a suspect.
            entry.deadline = now + MAX_SUSPECT_WAIT if self._rules.max_stalls else math.inf
            self.waiting.insert(0, entry)

    def _blame(self, entry: Entry, how: str, now: float) -> None:
        if entry.isolation and not entry.job.stalls:
            # It was one of the suspects of an earlier crash, so the rest may run together again.
            for other in self.waiting:
                if not other.job.stalls:
                    other.isolation, other.deadline = Isolation.NONE, now + MAX_WAIT
        entry.job.stalls += 1
        if entry.job.stalls > self._rules.max_stalls:
            self._give_up(entry, f"{self._rules.stalled_too_often}: its runner {how}", now)

    def _give_up(self, entry: Entry, reason: str, now: float) -> None:
        at_ms = round(self.store_ms(now))
        run_id = entry.head.run_id if entry.head else "unknown"
        self.poisons.append(Poison(at_ms, entry.name.name, run_id, reason))
        self._fail(entry, reason, now, retryable=True)

    def _fail(self, entry: Entry, reason: str, now: float, *, retryable: bool) -> None:
        settlement = self._rules.failed_job(entry, reason, retryable)
        self._end(entry, settlement, False, now, "Crash" if retryable else "InvalidTask")

    def _answer(self, entry: Entry, error: Json, now: float, error_type: str = "") -> None:
        self._end(entry, self._rules.failed_result(entry, error), False, now, error_type)

    def _end(
        self, entry: Entry, settlement: Settlement, ok: bool, now: float, error_type: str
    ) -> None:
        name, rollout = entry.name, self.rollout
        if not ok:
            name.count_failure(error_type, entry.cancelled)
            if not entry.cancelled and rollout.retries(entry.job, name):
                settlement = Settlement(Action.RELEASE, entry.job)
                rollout.leave(name, now)
        if rollout.is_active and not entry.cancelled and rollout.is_repeat(entry):
            name.repeats += 1
            name.repeats_failed += not ok
        self._remove(entry)
        self.leases.settle(settlement)
        name.durations.add(now - entry.claimed_at)
        self._on_end(entry, ok, now)

    def _hand_back(self, entries: Sequence[Entry], now: float) -> None:
        for entry in reversed(entries):  # each goes to the front of its queue
            if entry.isolation:
                # The stall has it run alone in the next pod too. Without one, a job that
                # crashes its runner could go from pod to pod for ever.
                entry.job.stalls = max(entry.job.stalls, min(self._rules.max_stalls, 1))
            self._remove(entry)
            # A job with limits needs no delay, since they are paused for at least as long.
            delay = 0 if entry.name.limits else max(entry.resume_at - now, 0)
            action = Action.DELAY if delay else Action.RELEASE
            self.leases.settle(Settlement(action, entry.job, delay=delay))
        self._tidy_waiting()

    def _admit(self, entry: Entry, now: float) -> None:
        name = entry.name
        self.entries[entry.ticket] = entry
        name.in_flight[entry] = None
        entry.crowd = name.slots
        if name.batching:
            entry.deadline = now + MAX_WAIT + name.batching.max_wait

    def _defer(self, entry: Entry, until: float, now: float) -> None:
        self._remove(entry)
        entry.name.durations.total += now - entry.claimed_at
        entry.runner, entry.claimed_at, entry.resume_at = None, now, until
        self.deferred[entry.job] = entry
        if self.draining:
            self._hand_back([entry], now)

    def _remove(self, entry: Entry) -> None:
        if self.entries.pop(entry.ticket, None):
            del entry.name.in_flight[entry]
        else:
            del self.deferred[entry.job]
        if entry.job.permits:
            self.leases.permits.give_back(entry.job)

    def _tidy_waiting(self) -> None:
        self.waiting = [entry for entry in self.waiting if entry.ticket in self.entries]


def _timeout_of(entry: Entry) -> float:
    return entry.name.timeouts.get(entry.head.name, math.inf) if entry.head else math.inf
