"""What can happen to a job's lease, which outlives its step until the store has answered.

    claim -> HELD --settle--> UNSENT --next_batch--> SENT --done, gone, taken--> forgotten
               |                ^                      |
               |                +--refused, no reply---+
               +--a renewal finds it gone or taken--> forgotten

A lease is given one settlement at most, and so a claim yields at most one result.
"""

import logging
from collections import deque
from collections.abc import Iterable, Sequence

from durable_pools.queues.checkpoints import CheckpointRequests
from durable_pools.queues.jobs import Job, LeaseOutcome, RenewResult, Settlement
from durable_pools.supervisor.checkpoints import HeldCheckpoints
from durable_pools.supervisor.permits import HeldPermits

log = logging.getLogger(__name__)

# The most jobs that one call settles or claims. With more in flight, the store works on some while
# the runner works on others. It also keeps each call short, for the store's other clients.
MAX_JOBS_IN_A_CALL = 32
_MAX_BYTES_IN_A_CALL = 4 * 2**20
_RESEND_AFTER_SECONDS = 1  # for a settlement that the store refused


class Leases:
    """The jobs that this worker holds in the store."""

    def __init__(self) -> None:
        self.held: dict[Job, Settlement | None] = {}
        self.permits = HeldPermits()
        self.checkpoints = HeldCheckpoints()
        # The jobs that may not start until a renewal has stored a note, or read a checkpoint.
        self.unstored: dict[Job, None] = {}
        self.lost = 0
        self._unsent: deque[Settlement] = deque()
        self._refused: list[Settlement] = []
        self._locked: list[Settlement] = []  # unlike the refused, these are no reason to claim less
        self._resend_at = 0.0

    def hold(self, jobs: Iterable[Job]) -> None:
        self.held.update(dict.fromkeys(jobs))

    def is_open(self, job: Job) -> bool:
        """Whether the lease is held, and has no settlement."""
        return self.held.get(job, True) is None

    def with_new_notes(self) -> list[Job]:
        """Those that need a renewal for that. A settlement stores its job's note itself."""
        self.unstored = dict.fromkeys(filter(self.is_open, self.unstored))
        return list(self.unstored)

    def to_renew_early(self) -> list[Job]:
        return list(dict.fromkeys([*self.with_new_notes(), *self.checkpoints.unwritten]))

    def settle(self, settlement: Settlement) -> None:
        """Does nothing if the lease has been lost, or has a settlement already."""
        if self.held.get(settlement.job, settlement) is None:
            self.held[settlement.job] = settlement
            if not (self.checkpoints.known and self.checkpoints.delays(settlement)):
                self._unsent.append(settlement)

    @property
    def has_unsent(self) -> bool:
        """Whether a settlement is ready for the next call."""
        return bool(self._unsent)

    def unsettled(self) -> list[str]:
        """The queue of each job whose step has ended, but whose settlement is not on its way."""
        delayed = filter(None, self.checkpoints.unwritten.values())
        return [each.job.queue for each in (*self._unsent, *self._refused, *delayed)]

    def next_batch(self, now: float) -> list[Settlement]:
        if (self._refused or self._locked) and now >= self._resend_at:
            self._unsent.extend(self._refused + self._locked)
            self._refused, self._locked = [], []
        batch, size, unsent = [], 0, self._unsent
        for _ in range(min(len(unsent), MAX_JOBS_IN_A_CALL)):
            batch.append(settlement := unsent.popleft())
            if (
                settlement.message
                and (size := size + len(settlement.message.payload)) > _MAX_BYTES_IN_A_CALL
            ):
                break
        return batch

    def answered(
        self, batch: Sequence[Settlement], outcomes: Sequence[LeaseOutcome], now: float
    ) -> None:
        done = LeaseOutcome.DONE
        for settlement, outcome in zip(batch, outcomes, strict=True):
            if outcome is done:
                del self.held[settlement.job]
                if self.checkpoints.known:
                    self.checkpoints.forget(settlement.job, is_settled=True)
            elif outcome in (LeaseOutcome.REFUSED, LeaseOutcome.LOCKED):
                waiting = self._refused if outcome is LeaseOutcome.REFUSED else self._locked
                waiting.append(settlement)
                self._resend_at = now + _RESEND_AFTER_SECONDS
            else:
                self._lose(settlement.job, outcome)

    def unanswered(self, batch: Sequence[Settlement]) -> None:
        """Sending a settlement again is safe, because it acts only while the lease is ours."""
        self._unsent.extendleft(reversed(batch))

    def renewed(self, jobs: Sequence[Job], outcomes: Sequence[LeaseOutcome]) -> set[Job]:
        """Returns the jobs that were lost before their steps had ended."""
        lost = set()
        for job, outcome in zip(jobs, outcomes, strict=True):
            # If a settlement is on its way, the renewal may have found the job gone because of it.
            # Then the settlement's own outcome decides.
            if outcome in (LeaseOutcome.GONE, LeaseOutcome.TAKEN) and self.is_open(job):
                self._lose(job, outcome)
                lost.add(job)
        return lost

    def checkpoints_answered(
        self, jobs: Sequence[Job], requests: CheckpointRequests, reply: RenewResult
    ) -> None:
        self._unsent.extend(self.checkpoints.answered(jobs, requests, reply))

    def _lose(self, job: Job, outcome: LeaseOutcome) -> None:
        del self.held[job]
        self.checkpoints.forget(job, is_settled=False)
        self.lost += 1
        fate = "another worker has it" if outcome is LeaseOutcome.TAKEN else "it is finished"
        log.warning("lost the lease on job %s: %s", job.label, fate)
