"""Everything that can happen to a job in this worker.

A claimed job has a step, which takes a slot, and a lease. `JobTable` follows the step:

    claim -> WAITING --start--> RUNNING --finish, reject--> ended, and its result is settled
               | ^                | |
               | +-----crash------+ +--timeout--> ended, and OVERDUE until the runner lets go
               |
               +--cancel, no runner in time, lease lost--> ended

A running step whose lease is lost is cancelled, and keeps its slot until it stops. `Leases`
follows the lease, which outlives the step until the store has answered:

    claim -> HELD --settle--> UNSENT --next_batch--> SENT --done, gone, taken--> forgotten
               |                ^                      |
               |                +--refused, no reply---+
               +--a renewal finds it gone or taken--> forgotten

A lease is given one settlement at most, and so a claim yields at most one result. Nothing here does
I/O or reads a clock: commands go to `RunnerState.send`, and settlements wait to be collected.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from durable_pools.logs import about
from durable_pools.queues.jobs import Action, Job, Message, Outcome, Settlement
from durable_pools.runner.messages import Cancel, Finished, Rejected, Start
from durable_pools.supervisor.records import Entry, Isolation, RunnerState, ServedName
from durable_pools.wire.messages import (
    Json,
    Kind,
    cancellation,
    failure,
    timeout_failure,
    worker_failure,
)
from durable_pools.wire.payloads import Limits, dumps
from durable_pools.wire.status import MAX_POISONS, Poison

log = logging.getLogger(__name__)

# The most settlements in one call. The store works on one half of a large load while the runner
# works on the other, and no call keeps the store from its other clients for long.
BATCH = 32
_BATCH_BYTES = 4 * 2**20
_RESEND_AFTER = 1  # seconds, for a settlement that the store refused

# Seconds for which a job may wait for a runner before it is handed back for another pod to run.
# The suspects of a crash get longer, since clearing them here costs them no stall.
MAX_WAIT = 1
MAX_SUSPECT_WAIT = 10


class Leases:
    """The jobs that this worker holds in the store."""

    def __init__(self) -> None:
        self.held: dict[Job, Settlement | None] = {}
        self.lost = 0
        self._unsent: deque[Settlement] = deque()
        self._refused: list[Settlement] = []
        self._resend_at = 0.0

    def hold(self, jobs: Iterable[Job]) -> None:
        self.held.update(dict.fromkeys(jobs))

    def settle(self, settlement: Settlement) -> None:
        """Does nothing if the lease has been lost, or has a settlement already."""
        if self.held.get(settlement.job, settlement) is None:
            self.held[settlement.job] = settlement
            self._unsent.append(settlement)

    def unsettled(self) -> list[str]:
        """The queue of each job whose step has ended, but whose settlement is not on its way."""
        return [each.job.queue for each in (*self._unsent, *self._refused)]

    def next_batch(self, now: float) -> list[Settlement]:
        if self._refused and now >= self._resend_at:
            self._unsent.extend(self._refused)
            self._refused = []
        batch, size, unsent = [], 0, self._unsent
        for _ in range(min(len(unsent), BATCH)):
            batch.append(settlement := unsent.popleft())
            if (
                settlement.message
                and (size := size + len(settlement.message.payload)) > _BATCH_BYTES
            ):
                break
        return batch

    def answered(
        self, batch: Sequence[Settlement], outcomes: Sequence[Outcome], now: float
    ) -> None:
        done = Outcome.DONE
        for settlement, outcome in zip(batch, outcomes, strict=True):
            if outcome is done:
                del self.held[settlement.job]
            elif outcome is Outcome.REFUSED:
                self._refused.append(settlement)
                self._resend_at = now + _RESEND_AFTER
            else:
                self._lose(settlement.job, outcome)

    def unanswered(self, batch: Sequence[Settlement]) -> None:
        """Sending a settlement again is safe, because it acts only while the lease is ours."""
        self._unsent.extendleft(reversed(batch))

    def renewed(self, jobs: Sequence[Job], outcomes: Sequence[Outcome]) -> set[Job]:
        """Returns the jobs that were lost before their steps had ended."""
        lost = set()
        for job, outcome in zip(jobs, outcomes, strict=True):
            # A renewal can cross a settlement on the way, so the settlement's own outcome decides.
            if outcome in (Outcome.GONE, Outcome.TAKEN) and self.held.get(job, True) is None:
                self._lose(job, outcome)
                lost.add(job)
        return lost

    def _lose(self, job: Job, outcome: Outcome) -> None:
        del self.held[job]
        self.lost += 1
        fate = "another worker has it" if outcome is Outcome.TAKEN else "it is finished"
        log.warning("lost the lease on job %s: %s", job.label, fate)


@dataclass(frozen=True, kw_only=True)
class Rules:
    """What the job table needs to know of the settings, the transport and the engine."""

    limits: Limits
    max_stalls: int
    stalled_too_often: str  # the engine's own words for a job that is past `max_stalls`
    address: Callable[[Job, Kind, bytes], Message]  # finds the queue for a job's reply


class JobTable:
    """The jobs whose steps have not ended. Each takes one slot of its name."""

    def __init__(
        self,
        names: Mapping[str, ServedName],
        rules: Rules,
        on_end: Callable[[Entry, bool, float], None],
    ) -> None:
        """`names` is keyed by queue. `on_end` hears whether each step ended well, and when."""
        self.names = names
        self.leases = Leases()
        self.entries: dict[int, Entry] = {}  # by ticket, oldest first
        self.waiting: list[Entry] = []  # in the order in which they should start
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
            entry = Entry(ticket, job, name, limits, now, deadline, len(name.in_flight) + 1)
            self.entries[ticket] = entry
            name.in_flight[entry] = None
            waited_ms = store_ms - job.enqueued_ms
            name.waits.add(waited_ms / 1000 if waited_ms > 0 else 0)
            if job.doomed:
                self._give_up(entry, job.doomed, now)
            elif self.draining:  # the call that claimed it was already on its way
                self._hand_back([entry])
            elif job.size > limits.max_bytes:
                self._fail(entry, f"the task {limits.too_large(job.size)}", now, retryable=False)
            else:
                admitted.append(entry)
        if stalled := [entry for entry in admitted if entry.job.stalls]:
            admitted = self._isolate(stalled[0], admitted, now)
        self.waiting += admitted
        return admitted

    def start(self, runner: RunnerState, entries: Sequence[Entry], now: float) -> None:
        """Give waiting jobs to a runner, as the scheduler has decided."""
        runner.send(Start([(entry.ticket, entry.job.data) for entry in entries]))
        runner.steps_left -= len(entries)
        runner.isolation, runner.isolated_at = entries[0].isolation, now
        for entry in entries:
            entry.runner, entry.deadline = runner, math.inf
            runner.jobs[entry.ticket] = entry
            if entry.name.timeouts:
                entry.deadline = now + _timeout_of(entry)
                self.next_timeout = min(self.next_timeout, entry.deadline)
            if entry.cancelled:
                runner.send(Cancel(entry.ticket))
        self.waiting = [entry for entry in self.waiting if entry.runner is None]

    def finish(self, runner: RunnerState, report: Finished, now: float) -> None:
        if entry := self._take(runner, report.ticket):
            reply = self._rules.address(entry.job, report.kind, report.payload)
            self._end(entry, Settlement(Action.COMPLETE, entry.job, reply), report.ok, now)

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
        for entry in [entry for entry in self.entries.values() if entry.job in jobs]:
            if entry.runner:
                entry.cancelled = True
                entry.runner.send(Cancel(entry.ticket))
            else:
                self._free_slot(entry)
        self._tidy_waiting()

    def expire(self, now: float) -> None:
        """Fail the steps that are past their timeouts, and give up jobs that found no runner."""
        if now >= self.next_timeout:
            for entry, runner in list(self._running()):
                if now >= entry.deadline:
                    self._time_out(entry, runner, now)
            self.next_timeout = min(
                (each.deadline for each, _ in self._running()), default=math.inf
            )
        if late := [entry for entry in self.waiting if now >= entry.deadline]:
            log.info("handing back %d jobs that cannot start here yet", len(late))
            for entry in late:
                if entry.isolation:
                    # The stall has it run alone in the next pod too. Without one, a job that
                    # crashes its runner could go from pod to pod for ever.
                    entry.job.stalls = max(entry.job.stalls, 1)
            self._hand_back(late)
            self.handed_back_at = now

    def crash(self, runner: RunnerState, how: str, now: float) -> None:
        """A runner died. A job is blamed only if nothing else was running there."""
        was_alone = len(runner.jobs) == 1 and not runner.overdue
        entries = [each for ticket in list(runner.jobs) if (each := self._take(runner, ticket))]
        runner.overdue.clear()
        for entry in entries:  # each goes to the front, since the newest is the likeliest cause
            if was_alone:
                self._blame(entry, how, now)
            if entry.ticket in self.entries:
                entry.runner = None
                entry.isolation = max(entry.isolation, Isolation.RUNNER)
                # With no stalls allowed, handing it back with one would fail it unheard.
                entry.deadline = now + MAX_SUSPECT_WAIT if self._rules.max_stalls else math.inf
                self.waiting.insert(0, entry)

    def drain(self) -> None:
        """Go on with the jobs that are here, and hand back any that are claimed from now on."""
        self.draining = True

    def hand_back_all(self) -> None:
        """Call this only once the runners are dead, or two copies of a step could overlap."""
        for entry, runner in self._running():
            del runner.jobs[entry.ticket]
        self._hand_back(list(self.entries.values()))

    @property
    def is_finished(self) -> bool:
        """No step is left whose result could be published."""
        return not any(entry.job in self.leases.held for entry in self.entries.values())

    def _isolate(self, stalled: Entry, claimed: list[Entry], now: float) -> list[Entry]:
        """A job that has stalled may be what killed its last pod, and may kill this one too.

        Any other job that the pod then held, even unstarted, would be counted as stalled with it.
        """
        self._hand_back([entry for entry in claimed if entry is not stalled])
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
        if entry.job not in self.leases.held:
            self._free_slot(entry)
            return None
        return entry

    def _time_out(self, entry: Entry, runner: RunnerState, now: float) -> None:
        runner.send(Cancel(entry.ticket))
        if self._take(runner, entry.ticket):
            error = timeout_failure(_timeout_of(entry))
            log.warning("%s", error["message"], extra=about(entry.head))
            self._answer(entry, error, now)
        runner.overdue[entry.ticket] = entry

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
        at_ms = round(now * 1000 + self._store_clock_offset_ms)
        run_id = entry.head.run_id if entry.head else "unknown"
        self.poisons.append(Poison(at_ms, entry.name.name, run_id, reason))
        self._fail(entry, reason, now, retryable=True)

    def _fail(self, entry: Entry, reason: str, now: float, *, retryable: bool) -> None:
        """Keep the job as failed, and tell the engine if we can, or its run would hang."""
        log.error("job %s failed: %s", entry.job.label, reason, extra=about(entry.head))
        reply = self._failure(entry, worker_failure(reason, retryable))
        self._end(entry, Settlement(Action.FAIL, entry.job, reply, reason), False, now)

    def _answer(self, entry: Entry, error: Json, now: float) -> None:
        """Complete the job with a failed result, in the place of its step's own."""
        settlement = Settlement(Action.COMPLETE, entry.job, self._failure(entry, error))
        self._end(entry, settlement, False, now)

    def _failure(self, entry: Entry, error: Json) -> Message | None:
        if entry.head is None or entry.head.step_id is None:
            return None
        return self._rules.address(entry.job, Kind.RESULT, dumps(failure(entry.head, error)))

    def _end(self, entry: Entry, settlement: Settlement, ok: bool, now: float) -> None:
        self._free_slot(entry)
        self.leases.settle(settlement)
        entry.name.durations.add(now - entry.claimed_at)
        entry.name.failed += not ok
        self._on_end(entry, ok, now)

    def _hand_back(self, entries: Sequence[Entry]) -> None:
        for entry in reversed(entries):  # each goes to the front of its queue
            self._free_slot(entry)
            self.leases.settle(Settlement(Action.RELEASE, entry.job))
        self._tidy_waiting()

    def _free_slot(self, entry: Entry) -> None:
        del self.entries[entry.ticket], entry.name.in_flight[entry]

    def _tidy_waiting(self) -> None:
        self.waiting = [entry for entry in self.waiting if entry.ticket in self.entries]


def _timeout_of(entry: Entry) -> float:
    return entry.name.timeouts.get(entry.head.name, math.inf) if entry.head else math.inf
