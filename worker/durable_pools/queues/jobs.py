"""Jobs, and what a consumer can ask to have done with them."""

from dataclasses import dataclass, field
from enum import StrEnum

from durable_pools.wire.messages import Kind


@dataclass(slots=True, eq=False)
class Job:
    queue: str
    id: bytes
    lease: bytes  # unique to this claim: job ids start again when Redis loses its data
    receipt: bytes  # lets the transport tell later whether anyone else has claimed the job
    data: bytes  # only its start, if `size` is over the limit
    size: int
    enqueued_ms: int
    stalls: int
    doomed: str | None  # why the job must be failed without being run


class Action(StrEnum):
    RENEW = "renew"
    COMPLETE = "complete"
    FAIL = "fail"
    RELEASE = "release"  # back to the front of the queue, with no stall counted
    SEND = "send"  # a message that belongs to no job


@dataclass(slots=True)
class Message:
    kind: Kind
    queue: str
    payload: bytes
    priority: float | None = None  # higher is more urgent


@dataclass(slots=True)
class Order:
    """An action on a job. Its message is sent only if the job's lease is still ours."""

    action: Action
    job: Job | None = None
    message: Message | None = None
    reason: str = ""


class Outcome(StrEnum):
    DONE = "done"
    GONE = "gone"  # the job is finished, perhaps by a call of ours whose reply was lost
    TAKEN = "taken"  # another worker has claimed the job
    REFUSED = "refused"  # Redis gave an error, and the order can be sent again


@dataclass(slots=True)
class Want:
    """Up to `count` jobs from a queue. A count of 0 only asks whether it has any."""

    queue: str
    count: int


@dataclass(slots=True)
class Exchanged:
    outcomes: list[Outcome]  # one for each order
    jobs: list[Job]
    # The queues that had nothing more, each with the time at which it next will, or 0.
    empty: dict[str, int] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
