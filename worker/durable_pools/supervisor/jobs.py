"""Everything that can happen to a job in this worker, from its claim until its code has stopped.

`JobTable` decides what each event means for a job, and states.py has the states that it moves
through. Each step ends with a settlement, and leases.py follows the lease from there.

- Only the scheduler starts user code. A job that must run again, such as half of a failed batch,
  needs a slot and new permits like any other.
- Running code keeps its slot and its permits until it has stopped, whether it has timed out, been
  cancelled or lost its lease.
- A deferred job keeps its lease, but has no slot and no permits.
- On a rollout's candidate with `retryOnStable`, a step that fails or crashes is handed back with no
  result.

Nothing here does I/O or reads a clock: commands go to `RunnerState.send`, and settlements wait for
the lease loop to collect them.
"""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from operator import attrgetter

from durable_pools.logs import about
from durable_pools.queues.jobs import Action, Job, Settlement
from durable_pools.runner.messages import (
    AskStarted,
    BadTask,
    Cancel,
    Deferred,
    Finished,
    Save,
    Split,
    Start,
)
from durable_pools.supervisor import isolation
from durable_pools.supervisor.records import Entry, Isolation, RunnerState
from durable_pools.supervisor.states import RUNNING, WAITING
from durable_pools.supervisor.suspects import SuspectHandling
from durable_pools.wire.directives import Directives
from durable_pools.wire.limits import MIN_RETRY_AFTER_SECONDS
from durable_pools.wire.messages import Json, cancellation, timeout_failure
from durable_pools.wire.notes import NO_NOTE

log = logging.getLogger(__name__)

# A runner is killed this long after a step's timeout, whatever else it is running.
STOP_SECONDS = 30
# A step whose runner cannot be killed, as in another program, gets its failure this long after.
_LAST_ANSWER_SECONDS = STOP_SECONDS + 5
# A job that has held its permits for longer asks again before it starts, in case of a pause.
_PERMIT_FRESH_SECONDS = 0.5
_KEEP_PERMITS_SECONDS = 0.25  # between reports of the permits that no lease renews

_permits_of = attrgetter("job.permits")


class JobTable(SuspectHandling):
    """The jobs whose steps have not ended, or whose code has not stopped."""

    gathers_suspects_from: str | None = None  # the queue whose last claim gave nothing else
    _keep_permits_at = 0.0

    def claim(self, jobs: Sequence[Job], now: float, store_ms: int) -> list[Entry]:
        """Returns the entries that it keeps. `store_ms` is the store's clock."""
        self.leases.hold(jobs)
        self._store_clock_offset_ms = store_ms - now * 1000
        self.gathers_suspects_from = None
        bounds = self._rules.bounds
        max_bytes = bounds.max_job_bytes
        ready = []
        deferred = []
        for job, ticket in zip(jobs, self._tickets, strict=False):
            name = self.names[job.queue]
            entry = Entry(order=ticket, job=job, name=name, bounds=bounds, claimed_at=now)
            if job.may_have_checkpoint:
                self._read_checkpoint(entry)
            if (job.stalls or job.note or job.doomed) and not self._read_history(entry, now):
                continue
            if self.draining or (self.rollout.is_active and self.rollout.declines(entry, now)):
                self._hand_back([entry], now)
            elif job.size > max_bytes:
                self._reject(entry, f"the task {bounds.too_large(job.size)}", now)
            elif (entry.note is not NO_NOTE or self._outliving) and self._must_wait(entry, now):
                deferred.append(entry)
            else:
                ready.append(entry)
        if deferred and isolation.makes_room(
            self.states, isolation.waiting_for_pod(self.states, now), now
        ):
            self._hand_back(ready, now)
            self.gathers_suspects_from = None if ready else deferred[-1].job.queue
            return deferred
        if deferred:
            # Part of a failed batch needs a slot to itself, which later jobs must not take.
            due = (x for x in deferred if now >= x.resume_at and not x.is_for_another_pod)
            parts = {each.name for each in due if each.note.part and not each.isolation}
            self._hand_back([each for each in ready if each.name in parts], now)
            ready = [each for each in ready if each.name not in parts]
        for entry in ready:
            self._give_slot(entry, now)
            waited_ms = store_ms - max(entry.job.enqueued_ms, entry.note.resume_ms)
            entry.name.waits.add(waited_ms / 1000 if waited_ms > 0 else 0)
            if entry.job.note:
                self._annotate(entry, is_idle=False, among=0)
        return ready + deferred

    def start(self, runner: RunnerState, entries: Sequence[Entry], now: float) -> None:
        """Give waiting jobs to a runner. They are either one whole batch, or in no batch."""
        if any(map(_permits_of, entries)):
            entries = self._with_fresh_permits(entries, now)
        if not entries:
            return
        first = entries[0]
        tickets = list(zip(entries, self._tickets, strict=False))
        start = Start([(ticket, entry.job.data) for entry, ticket in tickets])
        if (checkpoints := self.leases.checkpoints).known:
            values = {ticket: checkpoints.starting(entry.job) for entry, ticket in tickets}
            start.checkpoints = {ticket: value for ticket, value in values.items() if value}
        runner.send(start)
        runner.steps_left -= len(entries)
        runner.has_run_a_step = True
        runner.isolation = first.isolation
        runner.isolated_at = now
        if first.isolation:
            log.info("running %d suspects of a crash apart from other jobs", len(entries))
        limited = []
        for entry, ticket in tickets:
            entry.ticket = ticket
            self._move(entry, RUNNING, now, runner)
            entry.deadline = math.inf
            if entry.name.batching:
                entry.batch = first.ticket
                entry.among = entry.name.batches[first.ticket] = len(entries)
            if entry.job.permits:
                self.leases.permits.starting(entry.job)
                limited.append(ticket)
            if entry.name.timeouts:
                entry.deadline = now + _timeout_of(entry)
                self.next_timeout = min(self.next_timeout, entry.deadline)
            if entry.cancelled:
                runner.send(Cancel(ticket))
        if limited:
            runner.send(AskStarted(limited))

    def finish(self, runner: RunnerState, report: Finished, now: float) -> None:
        if not report.ok and report.ticket in runner.jobs:  # first, since it may have timed out
            runner.jobs[report.ticket].stack = report.stack
        if entry := self._stopped(runner, report.ticket, now):
            reply = self._rules.address(entry.job, report.kind, report.payload)
            settlement = Settlement(Action.COMPLETE, entry.job, reply)
            self._end(entry, settlement, report.ok, now, report.error_type)

    def split(self, runner: RunnerState, report: Split, now: float) -> None:
        for ticket in report.tickets:
            entry = self._stopped(runner, ticket, now)
            if entry and not self._answer_if_cancelled(entry, now):
                self._run_in_halves(entry, len(report.tickets), now)

    def retry_after(self, runner: RunnerState, report: Deferred, now: float) -> None:
        if (entry := runner.jobs.get(report.failure.ticket)) is None or entry.head is None:
            return self.finish(runner, report.failure, now)
        seconds = max(report.seconds, MIN_RETRY_AFTER_SECONDS)
        most = self._rules.max_retry_after
        limits = (limit.name for limit in entry.name.limits)
        self.leases.permits.pause(limits, min(seconds, most), now)
        so_far_ms = entry.note.resume_ms - entry.note.deferred_ms
        if so_far_ms / 1000 + seconds > most:
            log.warning("the step may not be put off any longer", extra=about(entry.head))
            return self.finish(runner, report.failure, now)
        if self._stopped(runner, entry.ticket, now) and not self._answer_if_cancelled(entry, now):
            resume_ms = math.ceil(self.store_ms(now + seconds))
            deferred_ms = round(self.store_ms(now)) - so_far_ms
            entry.note = replace(entry.note, resume_ms=resume_ms, deferred_ms=deferred_ms)
            self._set_aside(entry, now + seconds, now)
        return None

    def save(self, runner: RunnerState, report: Save) -> None:
        entry = runner.jobs.get(report.ticket)
        if entry and entry.head and entry.head.step_id and self.leases.is_open(job := entry.job):
            stalls = self.leases.checkpoints.save(job, entry.head.step_id, report.checkpoint)
            if stalls != job.stalls:
                job.stalls = stalls
                # Progress also ends a suspicion that rested on nothing but stalls.
                self._annotate(entry, among=entry.note.among if entry.note.group else 0)

    def hand_over(self, runner: RunnerState, ticket: int, now: float) -> None:
        if entry := self._stopped(runner, ticket, now):
            self._hand_back([entry], now)

    def resume(self, jobs: Sequence[Job], now: float) -> None:
        """These deferred jobs have their permits, and the scheduler has found them slots."""
        permits = self.leases.permits
        permits.granted(jobs)
        for job in jobs:
            entry = self.states.deferred.get(job)
            if entry and now >= entry.resume_at:
                entry.asks_early = True
                self._give_slot(entry, now)
                if entry.isolation is Isolation.POD:
                    self._annotate(entry, is_idle=False, among=len(jobs))
                elif entry.note.is_idle:
                    self._annotate(entry, is_idle=False)
                continue
            if job.permits:  # it has ended since they were asked for, or they have come early
                permits.give_back(job)
            if entry:
                entry.asks_early = False

    def reject(self, runner: RunnerState, report: BadTask, now: float) -> None:
        if entry := self._stopped(runner, report.ticket, now):
            self._reject(entry, report.reason, now)

    def cancel(
        self, entries: Iterable[Entry], now: float, error: Callable[[str], Json] = cancellation
    ) -> None:
        """These jobs' runs have ended. A step that has not started never does."""
        for entry in entries:
            entry.cancelled = True
            if entry.runner:
                entry.runner.send(Cancel(entry.ticket))
                if entry.among == 1 or entry in self._outliving:
                    continue
                self._outliving[entry] = None  # its run need not wait for the rest of its batch
            if entry.head and entry.head.step_id is not None:
                self._answer(entry, error(entry.head.run_id), now)

    def lose(self, jobs: set[Job], now: float) -> None:
        """These jobs' leases are gone, so whatever their steps return would be thrown away."""
        for entry in [entry for entry in self.unended() if entry.job in jobs]:
            if entry.runner:
                entry.cancelled = True
                entry.runner.send(Cancel(entry.ticket))
                self._outliving[entry] = None
            else:
                self._remove(entry, now)

    def expire(self, now: float) -> None:
        """Stop the steps that are past their timeouts, and hand back jobs that cannot start."""
        if now >= self.next_timeout:
            self.time_out([entry for entry in self._running() if now >= entry.deadline], now)
            self.next_timeout = min((each.deadline for each in self._running()), default=math.inf)
        if late := [entry for entry in self.states.waiting if now >= entry.deadline]:
            log.info("handing back %d jobs that cannot start here yet", len(late))
            self._hand_back(late, now)
            self.handed_back_at = now
        if self.states.deferred:
            self._pass_over(now)
        if isolation.is_taken(self.states):
            self._end_doubt(now)
        if self._outliving and now >= self._keep_permits_at:
            self._keep_permits_at = now + _KEEP_PERMITS_SECONDS
            self.leases.permits.keep([each.job for each in self._outliving if each.job.permits])

    def time_out(self, entries: Iterable[Entry], now: float) -> None:
        """Tell these steps to stop. Each gets its failure when it has, or much later even so."""
        for entry in entries:
            assert entry.runner is not None
            if entry.ticket not in entry.runner.overdue:
                log.warning("%s", _timeout_error(entry, now)["message"], extra=about(entry.head))
                entry.runner.send(Cancel(entry.ticket))
                entry.runner.overdue[entry.ticket] = now
                entry.deadline = now + _LAST_ANSWER_SECONDS
                continue
            entry.deadline = math.inf
            if entry not in self._outliving:
                self._outliving[entry] = None
                self._answer(entry, _timeout_error(entry, now), now, "Timeout")

    def crash(
        self, runner: RunnerState, how: str, now: float, is_out_of_memory: bool = False
    ) -> None:
        """A runner has died. blame.py says what that means for its jobs."""
        # The kernel kills the largest process, which need not be the one that took the last of it.
        among = len(self._running() if is_out_of_memory else runner.jobs)
        stopped = [x for ticket in list(runner.jobs) if (x := self._stopped(runner, ticket, now))]
        entries = [each for each in stopped if not self._answer_if_cancelled(each, now)]
        others = f", with {len(stopped) - 1} other steps in it" if len(stopped) > 1 else ""
        for entry in entries if not runner.was_killed else ():
            entry.stack = runner.last_stack
            self._record_failure(entry, "Crash", f"its runner {how}{others}", now, published=False)
        if retried := [each for each in entries if self.rollout.retries(each.job, each.name)]:
            if not runner.was_killed:  # one crash counts as one failure
                self._end(last := retried.pop(), self._release(last), False, now, "Crash")
            self._hand_back(retried, now)
        # Each goes to the front, so the newest starts first. It is the likeliest cause.
        for entry in (each for each in entries if each.state is RUNNING):
            if runner.was_killed:  # for another step's timeout, which must not happen to it again
                entry.note = replace(entry.note, group=entry.note.group or len(entries))
            elif not self._blame(entry, among, how, now, is_out_of_memory):
                continue
            entry.isolation = max(entry.isolation, Isolation.RUNNER)
            self._run_again(entry, now)

    def obey(self, directives: Directives) -> None:
        self.rollout.obey(directives)
        share = directives.share
        for entry in self._running() if share and share.hanging_after else ():
            if entry.runner and entry.ticket not in entry.runner.overdue:
                entry.deadline = min(entry.deadline, self.rollout.hangs_at(entry))
                self.next_timeout = min(self.next_timeout, entry.deadline)

    def unended(self) -> list[Entry]:
        return [*self.states.in_flight, *self.states.deferred.values()]

    def drain(self, now: float) -> None:
        """Go on with the jobs that have slots, and hand back all others, now and from now on."""
        self.draining = True
        self._hand_back(sorted(self.states.deferred.values(), key=lambda each: each.order), now)

    def hand_back_all(self, now: float) -> None:
        """Call this only once the runners are dead, or two copies of a step could overlap."""
        self.draining = True
        self.abandon(self._running(), now)
        self._hand_back(self.unended(), now)

    def abandon(self, entries: Iterable[Entry], now: float) -> None:
        """No runner will report on these. Those that have timed out get their failures."""
        for entry in entries:
            assert entry.runner is not None
            self._stopped(entry.runner, entry.ticket, now)

    @property
    def is_finished(self) -> bool:
        """No step is left whose result could be published."""
        return len(self.states.in_flight) == len(self._outliving)

    def _running(self) -> list[Entry]:
        return [entry for entry in self.states.in_flight if entry.state is RUNNING]

    def _must_wait(self, entry: Entry, now: float) -> bool:
        """Sets a claimed job aside, unless it needs only the slot that it was claimed for."""
        if head := entry.head if self._outliving else None:
            ids = head.run_id, head.step_id
            heads = (each.head for each in self._outliving)
            entry.is_for_another_pod = any((x.run_id, x.step_id) == ids for x in heads if x)
        if entry.isolation or entry.is_for_another_pod or entry.note.part or now < entry.resume_at:
            self._set_aside(entry, max(entry.resume_at, now), now)
            return True
        return False

    def _with_fresh_permits(self, entries: Sequence[Entry], now: float) -> Sequence[Entry]:
        """Defers the others, which then ask again. A batch goes as a whole."""

        def is_stale(entry: Entry) -> bool:
            is_old = now - entry.slot_taken_at > _PERMIT_FRESH_SECONDS
            is_paused = now < self.leases.permits.paused_until(entry.job)
            return is_paused or (is_old and entry.isolation is not Isolation.POD)

        stale = [each for each in entries if each.job.permits and is_stale(each)]
        for entry in entries if stale and entries[0].name.batching else stale:
            until = max(now, self.leases.permits.paused_until(entry.job))
            if entry.isolation is Isolation.POD:
                self._set_aside(entry, until, now)
            else:
                self._defer(entry, until, now)
        return [each for each in entries if each.state is WAITING]

    def _stopped(self, runner: RunnerState, ticket: int, now: float) -> Entry | None:
        """A step's code has stopped. Returns its job, unless that timed out or has been settled.

        The caller must then move the job out of RUNNING.
        """
        if (entry := runner.jobs.get(ticket)) is None:
            return None
        if self._outliving and entry in self._outliving:
            self._count_time(entry, now)
            self._remove(entry, now)
        elif not (runner.overdue and ticket in runner.overdue):
            return entry
        elif entry.among > 1 and not self.rollout.retries(entry.job, entry.name):
            self._run_in_halves(entry, entry.among, now)  # any member may be the one that hangs
        elif entry.among > 1 and ticket != entry.batch:  # a candidate's batch is one failure
            self._hand_back([entry], now)
        else:
            self._answer(entry, _timeout_error(entry, now), now, "Timeout")
        return None

    def _run_in_halves(self, entry: Entry, among: int, now: float) -> None:
        entry.note = replace(entry.note, part=math.ceil(among / 2))
        self._run_again(entry, now)


def _timeout_of(entry: Entry) -> float:
    return entry.name.timeouts.get(entry.head.name, math.inf) if entry.head else math.inf


def _timeout_error(entry: Entry, now: float) -> Json:
    """A candidate that is being rolled back also gives up on steps that have no timeout."""
    timeout = _timeout_of(entry)
    return timeout_failure(timeout if timeout < math.inf else round(now - entry.started_at))
