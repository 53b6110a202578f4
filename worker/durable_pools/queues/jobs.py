"""Jobs, and what a worker can ask to have done with them."""

from collections.abc import Collection
from enum import StrEnum

from msgspec import Struct, field

from durable_pools.wire.limits import Limit
from durable_pools.wire.messages import Kind


class Job(Struct, eq=False):
    """One claim of one job. Two claims of the same job are different objects."""

    queue: str
    id: bytes  # chosen by whoever queued the job, and so not always text: see `label`
    lease: bytes  # unique to this claim, since job ids start again when a store loses its data
    receipt: bytes  # lets the transport tell later whether anyone else has claimed the job
    data: bytes  # only its start, if `size` is over the limit
    size: int
    enqueued_ms: int
    stalls: int  # a worker may raise it, and the next renewal or release stores it
    doomed: str | None  # why the job must be failed without being run
    permits: tuple[str, ...] = ()  # the limits under which it counts as running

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
    DELAY = "delay"  # back to the queue once the settlement's `delay` has passed


class Settlement(Struct):
    """The end of a claim. Its message is sent only if the job's lease is still ours."""

    action: Action
    job: Job
    message: Message | None = None  # for Action.COMPLETE and Action.FAIL
    reason: str = ""  # for Action.FAIL
    delay: float = 0  # seconds, for Action.DELAY


class Outcome(StrEnum):
    """What became of a settlement or a renewal."""

    DONE = "done"
    GONE = "gone"  # the claim has ended, perhaps by a call of ours whose reply was lost
    TAKEN = "taken"  # another worker has claimed the job
    REFUSED = "refused"  # the store gave an error and did nothing, so it can be asked again


class ClaimRequest(Struct):
    """Up to `count` jobs from a queue. A count of 0 only asks whether it has any.

    Each job that is claimed gets a permit from every one of `limits`, or is left in the queue.
    With `resume`, nothing is claimed: these jobs, which we hold, ask for permits in this order.
    """

    queue: str
    count: int
    limits: tuple[Limit, ...] = ()
    resume: tuple[Job, ...] = ()


class Permits(Struct):
    """What the job with this lease was given, by each of these limits."""

    lease: bytes
    limits: tuple[str, ...]


class LimitUpdates(Struct):
    """What a worker has to tell its limits. Giving it twice can only hold more steps back."""

    # A permit sets 1 aside from a limit's rate. It enters the window once the step has started.
    started: list[Permits] = field(default_factory=list)
    # A permit that is returned without having been started costs the rate nothing.
    returned: list[Permits] = field(default_factory=list)
    charges: dict[str, int] = field(default_factory=dict)  # by limit
    pauses: dict[str, float] = field(default_factory=dict)  # by limit, in seconds from now


class ExchangeResult(Struct):
    outcomes: list[Outcome]  # one for each settlement
    jobs: list[Job]
    # The queues that had nothing more to give, each with the seconds until a delay or a rate
    # limit ends there, or infinity.
    empty: dict[str, float] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)  # each starts with its queue and a space
    now_ms: int = 0  # by the store's clock
    # The queues that have a job which a limit holds back, each with the seconds after which to ask
    # again. None of them is in `empty`.
    limited: dict[str, float] = field(default_factory=dict)
    resumed: list[Job] = field(default_factory=list)  # those that have been given their permits
    unsorted: Collection[str] = ()  # the queues that need Queue.reorder


class RenewResult(Struct):
    outcomes: list[Outcome]  # one for each job
    errors: list[str] = field(default_factory=list)


class SweepResult(Struct):
    requeued: int = 0
    doomed: list[Job] = field(default_factory=list)  # now ours, to be failed
    errors: list[str] = field(default_factory=list)
