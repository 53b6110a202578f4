"""Jobs, and what a worker can ask a store to do with them.

These records are made for every job, so they are msgspec Structs with positional fields.
"""

import math
from collections.abc import Collection, Sequence
from enum import StrEnum

from msgspec import Struct, field

from durable_pools.wire.limits import Limit
from durable_pools.wire.messages import Kind

MAX_CLAIM_BYTES = 4 * 2**20  # a call stops claiming here, to bound its time and a worker's memory
DEFAULT_MAX_STALLS = 3
MAX_NOTE_BYTES = 120
FAILED_JOB_TTL_MS = 86_400_000
# A result or a decision that its reader fails to handle is tried again at this interval for a day,
# since nobody would ever send it again.
ANSWER_RETRY_MS = 5000
ANSWER_ATTEMPTS = 86_400_000 // ANSWER_RETRY_MS + 2
SEND_REPLY_TTL_MS = 600_000  # how long the results of `durable-pools send` wait to be collected


class Job(Struct, eq=False):
    """One claim of one job. Two claims of the same job are different objects."""

    queue: str
    id: bytes  # chosen by whoever queued the job, and so not always text. See `label`.
    lease: bytes  # the lease token. Unlike the id, it is not reused when a store loses its data.
    receipt: bytes  # lets the store tell later whether anyone else has claimed the job
    data: bytes  # only its start, if `size` is over the options' `max_bytes`
    size: int
    enqueued_ms: int
    stalls: int  # a worker may change it, and the next renewal or hand-back stores it
    doomed: str | None  # why the store holds that the job must be failed without being run
    # What its workers pass on to the next: see wire/notes.py. It is stored along with `stalls`, and
    # has only small letters and digits. A worker that lowers `stalls` must also give a note.
    note: bytes = b""
    permits: tuple[str, ...] = ()  # the names of the limits from which it holds a permit
    may_have_checkpoint: bool = False  # its queue's marker is set: see checkpoints.py

    @property
    def label(self) -> str:
        """The queue and the id, for a log or an error."""
        return self.queue + self.id.decode(errors="backslashreplace")


class Message(Struct):
    """A new job for a queue."""

    kind: Kind
    queue: str
    payload: bytes
    priority: float | None = None  # higher is more urgent


class Action(StrEnum):
    COMPLETE = "complete"
    FAIL = "fail"  # the job is kept for a day, with the reason
    RELEASE = "release"  # back to the front of the queue, with no stall counted
    # Back to the queue once the settlement's `delay` has passed: to its front, if it has a note.
    DELAY = "delay"


class Settlement(Struct):
    """The end of a claim. Its message is sent only if the job's lease is still ours."""

    action: Action
    job: Job
    message: Message | None = None  # for Action.COMPLETE and Action.FAIL
    reason: str = ""  # for Action.FAIL
    delay: float = 0  # seconds, for Action.DELAY

    @property
    def delay_ms(self) -> int:
        """One more, since a store adds it to a time that it has rounded down."""
        return math.ceil(self.delay * 1000) + 1


class LeaseOutcome(StrEnum):
    """What became of a settlement or a renewal."""

    DONE = "done"
    GONE = "gone"  # the claim has ended, perhaps by a call of ours whose reply was lost
    TAKEN = "taken"  # another worker has claimed the job
    REFUSED = "refused"  # the store gave an error and did nothing, so it can be asked again
    # Someone else has locked this one job. Its settlement can be sent again, and others go ahead.
    LOCKED = "locked"


class ClaimRequest(Struct):
    """Claim up to `count` jobs from a queue.

    A job is claimed only if it gets a permit from every one of `limits`.
    """

    queue: str
    count: int
    limits: tuple[Limit, ...] = ()


class PeekRequest(Struct):
    """Ask whether a queue has a job, without claiming it. The answer is in the reply's `empty`."""

    queue: str


class ResumeRequest(Struct):
    """Ask for new permits, in this order, for jobs of one queue that the worker already holds."""

    queue: str
    jobs: tuple[Job, ...]
    limits: tuple[Limit, ...] = ()


QueueRequest = ClaimRequest | PeekRequest | ResumeRequest


class Permits(Struct):
    """The permits of one job: its lease token, and the names of the limits."""

    lease: bytes
    limits: tuple[str, ...]


class LimitUpdates(Struct):
    """What a worker reports to its limits.

    Safe to send again: a duplicate overcounts use, so it never lets too many steps start.
    """

    # The permits whose steps have begun. Each use now enters its rate's window.
    started: list[Permits] = field(default_factory=list)
    # The permits that are no longer needed. One that was never started costs the rate nothing.
    returned: list[Permits] = field(default_factory=list)
    # The permits of code that is still running, though its job's lease has ended. They last for
    # another lease, even if they had run out.
    kept: list[Permits] = field(default_factory=list)
    charges: dict[str, int] = field(default_factory=dict)  # by limit
    pauses: dict[str, float] = field(default_factory=dict)  # by limit, in seconds from now
    # A permit that ran out after this time, by the store's clock, still counts as held. The store
    # may have been away, so that its holder could not renew it.
    horizon_ms: float = math.inf


class ExchangeResult(Struct):
    outcomes: list[LeaseOutcome]  # one for each settlement
    jobs: list[Job]
    # The queues that had nothing more to give. Each has the seconds until its next delayed job is
    # due, or until BullMQ's own rate limiter allows a job, or else infinity.
    empty: dict[str, float] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)  # each starts with its queue and a space
    now_ms: int = 0  # by the store's clock
    # The queues in which a limit holds a job back. Each has the seconds after which to ask again.
    # None of them is in `empty`.
    limited: dict[str, float] = field(default_factory=dict)
    resumed: list[Job] = field(default_factory=list)  # the ResumeRequests' jobs that got permits
    unsorted: Collection[str] = ()  # the queues that need Queue.reorder
    updates_refused: bool = False  # the store applied none of the LimitUpdates, so send them again


class RenewResult(Struct):
    outcomes: list[LeaseOutcome]  # one for each job
    errors: list[str] = field(default_factory=list)
    checkpoints: Sequence[bytes | None] = ()  # one for each that was to be read


class SweepResult(Struct):
    requeued: int = 0
    doomed: list[Job] = field(default_factory=list)  # stalled too often, and now ours to fail
    errors: list[str] = field(default_factory=list)
