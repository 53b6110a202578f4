"""What goes with each change of a job's state: its lease, its permits, its note and the counters.

jobs.py decides which of these an event calls for.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count

from durable_pools.queues.jobs import Action, Settlement
from durable_pools.supervisor.answers import Rules
from durable_pools.supervisor.failures import Failures, message_in
from durable_pools.supervisor.leases import Leases
from durable_pools.supervisor.records import Entry, Isolation, ServedName
from durable_pools.supervisor.rollout import Rollout
from durable_pools.supervisor.states import DEFERRED, ENDED, RUNNING, WAITING, JobStates
from durable_pools.wire.messages import Json, cancellation
from durable_pools.wire.notes import NO_NOTE
from durable_pools.wire.status import MAX_POISONS, Poison

# How long a job may wait here before it is handed back for another pod to run:
MAX_WAIT_SECONDS = 1  # for a runner
MAX_DUE_SECONDS = 2  # for a slot, once it may run again; or as a suspect, for an empty pod
MAX_SUSPECT_WAIT_SECONDS = 10  # for a runner of its own, since elsewhere it would need a whole pod
# How long a batch may wait beyond its `max_wait`, for members that are already in the queue.
MAX_FILL_SECONDS = 5


class Transitions:
    def __init__(
        self,
        names: Mapping[str, ServedName],
        rules: Rules,
        on_end: Callable[[Entry, bool, float], None],
        rollout: Rollout | None = None,
        tickets: Iterator[int] | None = None,
        failures: Failures | None = None,
    ) -> None:
        """`names` is keyed by queue. `on_end` is told whether each step ended well, and when.

        Tables that share a runner must share their `tickets`.
        """
        self.names = names
        self.states = JobStates()
        self.leases = Leases()
        self.failures = failures or Failures()
        self.rollout = rollout or Rollout()
        self.poisons: deque[Poison] = deque(maxlen=MAX_POISONS)
        self.draining = False
        self.next_timeout = math.inf  # `expire` should be called no later than this
        self.handed_back_at = -math.inf  # when a job last went back because no runner was free
        self.left_until: dict[str, float] = {}  # the queues that it leaves to other pods for now
        self._pass_overs = Counter[str]()  # how often it has left each
        # The jobs whose code is still running, though their leases are lost or have been settled.
        self._outliving: dict[Entry, None] = {}
        self._rules = rules
        self._on_end = on_end
        self._move = self.states.move
        self._tickets = tickets or count()
        self._store_clock_offset_ms = 0.0

    def store_ms(self, now: float) -> float:
        """The store's clock."""
        return now * 1000 + self._store_clock_offset_ms

    def _own_time(self, store_ms: float) -> float:
        return (store_ms - self._store_clock_offset_ms) / 1000

    def _annotate(self, entry: Entry, **changes: int) -> None:
        """Changes the job's note. The job does not start until the store has that."""
        job = entry.job
        entry.note = replace(entry.note, stalls=job.stalls, **changes)
        job.note = entry.note.to_wire()
        self.leases.unstored[job] = None

    def _read_checkpoint(self, entry: Entry) -> None:
        """The job does not start until the store has answered."""
        if entry.head and entry.head.step_id:
            self.leases.checkpoints.read(entry.job, entry.head.step_id)
            self.leases.unstored[entry.job] = None

    def _give_slot(self, entry: Entry, now: float) -> None:
        self._move(entry, WAITING, now)
        if entry.isolation:
            is_for_runner = entry.isolation is Isolation.RUNNER
            entry.deadline = now + MAX_SUSPECT_WAIT_SECONDS if is_for_runner else math.inf
        elif batching := entry.name.batching:
            entry.deadline = now + batching.max_wait + MAX_FILL_SECONDS + MAX_WAIT_SECONDS
        else:
            entry.deadline = now + MAX_WAIT_SECONDS

    def _run_again(self, entry: Entry, now: float) -> None:
        """For a job whose code has stopped with no result. It is a new start in every way."""
        keeps_slot = not (entry.job.permits or entry.name.batching or entry.name.limits)
        if entry.isolation is Isolation.POD:
            self._set_aside(entry, now, now)
        elif keeps_slot:
            self._count_time(entry, now)
            self._give_slot(entry, now)
        else:
            self._defer(entry, now, now)

    def _set_aside(self, entry: Entry, until: float, now: float) -> None:
        """Defers a job so that the pod's death would not count against it."""
        if entry.isolation is Isolation.POD:
            entry.is_for_another_pod |= self.rollout.leaves_suspects(entry.name)
            if entry.state is RUNNING or not entry.note.suspected_ms:
                entry.note = replace(entry.note, suspected_ms=round(self.store_ms(max(until, now))))
            entry.suspected_at = self._own_time(entry.note.suspected_ms)
        self._annotate(entry, is_idle=True, among=0)
        self._defer(entry, until, now)

    def _defer(self, entry: Entry, until: float, now: float) -> None:
        self._count_time(entry, now)
        self._move(entry, DEFERRED, now)
        if entry.job.permits:
            self.leases.permits.give_back(entry.job)
        entry.resume_at = until
        is_for_runner = entry.isolation is Isolation.RUNNER
        patience = MAX_SUSPECT_WAIT_SECONDS if is_for_runner else MAX_DUE_SECONDS
        entry.deadline = max(until, now) + patience
        if self.draining:
            self._hand_back([entry], now)

    def _hand_back(self, entries: Sequence[Entry], now: float) -> None:
        for entry in reversed(entries):  # each goes to the front of its queue
            if self._answer_if_cancelled(entry, now):  # the next pod may not have heard of that
                continue
            self._count_time(entry, now)
            self._remove(entry, now)
            # A job with limits needs no delay, since they are paused for at least as long.
            delay = 0 if entry.name.limits else max(entry.resume_at - now, 0)
            self.leases.settle(self._release(entry, delay))

    def _release(self, entry: Entry, delay: float = 0) -> Settlement:
        if entry.note is not NO_NOTE:
            self._annotate(entry, is_idle=True, among=0)
        return Settlement(Action.DELAY if delay else Action.RELEASE, entry.job, delay=delay)

    def _answer_if_cancelled(self, entry: Entry, now: float) -> bool:
        """A turn has no such answer, and must go to a runner even so."""
        head = entry.head if entry.cancelled and self.leases.is_open(entry.job) else None
        if head is None or head.step_id is None:
            return False
        self._answer(entry, cancellation(head.run_id), now)
        return True

    def _give_up(self, entry: Entry, reason: str, now: float, *, retryable: bool = True) -> None:
        at_ms = round(self.store_ms(now))
        run_id = entry.head.run_id if entry.head else "unknown"
        self.poisons.append(Poison(at_ms, entry.name.name, run_id, reason))
        self._end(entry, self._rules.failed_job(entry, reason, retryable), False, now, "Crash")

    def _reject(self, entry: Entry, reason: str, now: float) -> None:
        self._end(entry, self._rules.failed_job(entry, reason, False), False, now, "InvalidTask")

    def _answer(self, entry: Entry, error: Json, now: float, error_type: str = "") -> None:
        self._end(entry, self._rules.failed_result(entry, error), False, now, error_type)

    def _end(
        self, entry: Entry, settlement: Settlement, ok: bool, now: float, error_type: str
    ) -> None:
        """A job that has been put in `_outliving` keeps its slot and its permits."""
        name, rollout = entry.name, self.rollout
        if not (ok or entry.cancelled) and (settlement.message or settlement.reason):
            published = not rollout.retries(entry.job, name)
            self._record_failure(entry, error_type, message_in(settlement), now, published)
            settlement = self.failures.with_pod(entry, settlement)
        if ok:
            name.failures_in_a_row = 0
        else:
            name.count_failure(error_type, entry.cancelled)
            name.retries_failed += not entry.cancelled and rollout.is_retry_on_probation(entry)
            if not entry.cancelled and rollout.retries(entry.job, name):
                settlement = self._release(entry)
                rollout.leave(name, now)
        if rollout.is_active and not entry.cancelled and rollout.is_repeat(entry):
            name.repeats += 1
            name.repeats_failed += not ok
        name.durations.add(now - entry.started_at if entry.state is RUNNING else 0)
        if self._outliving and entry in self._outliving:
            entry.started_at = now  # so that the time until now is not counted again
        else:
            self._remove(entry, now)
        self.leases.settle(settlement)
        self._on_end(entry, ok, now)

    def _record_failure(
        self, entry: Entry, error_type: str, message: str, now: float, published: bool
    ) -> None:
        self.failures.record(
            entry,
            error_type,
            message,
            at_ms=round(self.store_ms(now)),
            checkpoint=self.leases.checkpoints.latest(entry.job),
            published=published,
        )

    def _count_time(self, entry: Entry, now: float) -> None:
        """For a run of the code that does not end its step."""
        if entry.state is RUNNING:
            entry.name.durations.total += now - entry.started_at

    def _remove(self, entry: Entry, now: float) -> None:
        self._move(entry, ENDED, now)
        if entry.job.permits:
            self.leases.permits.give_back(entry.job)
        if self._outliving:
            self._outliving.pop(entry, None)
