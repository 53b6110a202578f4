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

from durable_pools.queues.jobs import Job, Outcome, Settlement
from durable_pools.supervisor.permits import HeldPermits

log = logging.getLogger(__name__)

# The most settlements in one call. The store works on one half of a large load while the runner
# works on the other, and no call keeps the store from its other clients for long.
BATCH = 32
_BATCH_BYTES = 4 * 2**20
_RESEND_AFTER = 1  # seconds, for a settlement that the store refused


class Leases:
    """The jobs that this worker holds in the store."""

    def __init__(self) -> None:
        self.held: dict[Job, Settlement | None] = {}
        self.permits = HeldPermits()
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
