"""The checkpoints of the jobs that this worker holds, and what the store has yet to do with them.

- A job from a queue that has checkpoints does not start until its own has been read.
- A saved value is written by the next renewal. Only the latest counts.
- A settlement waits for the job's last write, which would be refused once the lease had ended.
- A checkpoint is removed only after the store has the step's last answer. The other order would
  make the step start over if the worker died between the two.

It does no I/O, and reads no clock.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from durable_pools.queues.checkpoints import CheckpointRequests, CheckpointWrite, key_of
from durable_pools.queues.jobs import Job, LeaseOutcome, RenewResult, Settlement
from durable_pools.wire.messages import is_last_answer

_WRITE_EVERY_SECONDS = 0.25
_MAX_IN_A_CALL = 64  # reads, and as many writes: 4 MiB of each at the most


@dataclass(slots=True, kw_only=True)
class _Checkpoint:
    key: str
    value: bytes | None = None
    # The value and the job's stalls when its code was last started.
    at_start: tuple[bytes | None, int] = None, 0
    is_obsolete: bool = False  # the job's settlement has the step's last answer


class HeldCheckpoints:
    """A dict whose values are None is a set that keeps its order."""

    def __init__(self) -> None:
        self.known: dict[Job, _Checkpoint] = {}
        self.unread: dict[Job, None] = {}
        self.unwritten: dict[Job, Settlement | None] = {}  # each with a settlement that waits
        self.removals: list[str] = []
        self._write_at = 0.0

    def read(self, job: Job, step_id: str) -> None:
        self.known[job] = _Checkpoint(key=key_of(job.queue, step_id))
        self.unread[job] = None

    def starting(self, job: Job) -> bytes | None:
        """Returns the value for the step's `ctx.saved`."""
        if (checkpoint := self.known.get(job)) is None:
            return None
        checkpoint.at_start = checkpoint.value, job.stalls
        return checkpoint.value

    def latest(self, job: Job) -> bytes | None:
        return self.known[job].value if job in self.known else None

    def save(self, job: Job, step_id: str, value: bytes) -> int:
        """Returns the job's new count of stalls.

        That is 0 once the step has made progress. One that ends up where it began has made none,
        and must not be able to crash its pod for ever.
        """
        if (checkpoint := self.known.get(job)) is None:
            key = key_of(job.queue, step_id)
            checkpoint = self.known[job] = _Checkpoint(key=key, at_start=(None, job.stalls))
        checkpoint.value = value
        self.unwritten[job] = None
        value_at_start, stalls_at_start = checkpoint.at_start
        return stalls_at_start if value == value_at_start else 0

    def delays(self, settlement: Settlement) -> bool:
        """Whether the settlement must wait. If so, `answered` returns it later."""
        job, message = settlement.job, settlement.message
        if (checkpoint := self.known.get(job)) is None:
            return False
        may_exist = checkpoint.value is not None or job in self.unread
        self.unread.pop(job, None)
        if may_exist and message and is_last_answer(message.payload):
            checkpoint.is_obsolete = True
            self.unwritten.pop(job, None)
        if job in self.unwritten:
            self.unwritten[job] = settlement
            self._write_at = 0
        return job in self.unwritten

    def forget(self, job: Job, *, is_settled: bool) -> None:
        """The job's lease has ended."""
        if checkpoint := self.known.pop(job, None):
            self.unread.pop(job, None)
            self.unwritten.pop(job, None)
            if is_settled and checkpoint.is_obsolete:
                self.removals.append(checkpoint.key)

    def is_due(self, now: float) -> bool:
        return bool(self.unwritten or self.removals) and now >= self._write_at

    def requests(self, jobs: Sequence[Job], now: float) -> CheckpointRequests | None:
        """For a renewal of these jobs, which include the unwritten. One at a time."""
        if not (self.unwritten or self.unread or self.removals):
            return None
        places = {job: index for index, job in enumerate(jobs)}
        writes = [
            CheckpointWrite(places[job], self.known[job].key, self.known[job].value or b"")
            for job in islice(self.unwritten, _MAX_IN_A_CALL)
        ]
        if len(self.unwritten) <= _MAX_IN_A_CALL:
            self._write_at = now + _WRITE_EVERY_SECONDS
        reads = [self.known[job].key for job in islice(self.unread, _MAX_IN_A_CALL)]
        return CheckpointRequests(writes, reads, [*self.removals])

    def answered(
        self, jobs: Sequence[Job], requests: CheckpointRequests, reply: RenewResult
    ) -> list[Settlement]:
        """Returns the settlements that need wait no longer."""
        del self.removals[: len(requests.removals)]
        values = dict(zip(requests.reads, reply.checkpoints, strict=True))
        for job in [job for job in self.unread if self.known[job].key in values]:
            self.known[job].value = values[self.known[job].key]
            del self.unread[job]
        released = []
        for write in requests.writes:
            if (job := jobs[write.job]) not in self.unwritten:
                continue
            settlement = self.unwritten.pop(job)
            is_done = reply.outcomes[write.job] is LeaseOutcome.DONE
            is_newer = self.known[job].value is not write.value
            # A store that refuses a checkpoint must not keep the step's answer from the engine.
            if is_newer or not (is_done or settlement):
                self.unwritten[job] = settlement  # behind the others, so that each gets its turn
            elif settlement:
                released.append(settlement)
        return released
