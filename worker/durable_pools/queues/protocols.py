"""What every store does for a worker, a client and the operator.

Any call may raise BrokerError, and may then have taken effect or not. No call is sent twice. Each
call ends by itself once the store stops making progress, so a caller needs no timeout of its own.
The contract tests in tests/integration hold every store to what is said here.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Protocol

from durable_pools.queues.backlog import Backlog
from durable_pools.queues.checkpoints import CheckpointRequests
from durable_pools.queues.failures import FailureStore
from durable_pools.queues.jobs import (
    ExchangeResult,
    Job,
    LimitUpdates,
    Message,
    QueueRequest,
    RenewResult,
    Settlement,
    SweepResult,
)
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.readings import Holder, LimitQuery, LimitReading, Query, QueueReading
from durable_pools.queues.search import Finder


class Queue(Protocol):
    """One worker's access to the queues that it serves.

    `renew` and `wait` may each run alongside any other call. The other calls run one at a time.
    """

    @property
    def server(self) -> str:
        """The store's name, for a log."""

    @property
    def queues(self) -> Sequence[str]: ...

    @property
    def options(self) -> LeaseOptions: ...

    @property
    def max_stalls(self) -> int:
        """How often a job may lose its worker and still be run again."""

    @property
    def stalled_too_often(self) -> str:
        """The engine's own words for a job that has stalled more than `max_stalls` times."""

    @property
    def recheck_every(self) -> float:
        """Seconds after which to try an empty queue again, even if `wait` has not returned it."""

    def was_claimed_before(self, job: Job) -> bool:
        """Whether any worker held the job before this claim, even one that only handed it back."""

    async def check_access(self) -> None:
        """Raise a BrokerError that names the fix, if the login cannot do a worker's job.

        A worker calls this whenever it connects, and claims nothing until it passes.
        """

    async def send(self, messages: Iterable[Message]) -> None:
        """Add jobs. Unlike the other calls, this is refused when the store is full."""

    async def exchange(
        self,
        settlements: Sequence[Settlement],
        requests: Sequence[QueueRequest],
        max_jobs: int,
        messages: Sequence[Message] = (),
        updates: LimitUpdates | None = None,
    ) -> ExchangeResult:
        """Send the messages, settle, apply the updates, and then claim at most `max_jobs` jobs.

        A settlement and its message are one atomic step, which is taken only while the job's lease
        is ours. So it is safe to send again. If a settlement is refused, nothing is claimed.

        `max_jobs` is shared evenly among the queues that have jobs, and the first requests get any
        remainder. A permit lasts until `updates` returns it, or until its job's lease ends.
        """

    async def reorder(self, queues: Collection[str]) -> Collection[str]:
        """Sort more of these queues' new jobs into rounds. Returns the queues that have more.

        It is for the queues in `options.fair_by`: see `fairness.py`. One call sorts only a slice of
        a backlog. So `exchange` may give fewer jobs than it could, and lists the queues that need
        this call.
        """

    async def renew(
        self, jobs: Sequence[Job], checkpoints: CheckpointRequests | None = None
    ) -> RenewResult:
        """Extend the jobs' leases, and store their counts of stalls and their notes.

        No other call can hold this one up, however large its payloads. Call it even with no jobs,
        because it also extends the claims of an `exchange` whose reply is still arriving. A lease
        that has run out is taken again if nobody has claimed the job since.

        A checkpoint is written only if its job's outcome is DONE. Reads and removals need no lease.
        """

    async def sweep(self) -> SweepResult:
        """Requeue the jobs whose leases have run out, and count a stall for each."""

    async def release_unknown(self, held: Iterable[Job]) -> int:
        """Hand back each job that we claimed in a call whose reply was lost. Returns how many."""

    async def requeue_jobs_of(self, holder: Holder, remark: bytes = b"") -> int:
        """Requeue the jobs of a worker that is known to be dead, without waiting for its leases.

        `remark` is added to the end of each one's note, unless that would pass MAX_NOTE_BYTES.
        """

    async def wait(self, queues: Sequence[str]) -> Collection[str]:
        """Wait a bounded time, and return the queues that may have a job now."""

    async def interrupt_wait(self) -> None:
        """Make `wait` return soon, because it is watching the wrong queues."""

    async def return_wakeups(self, queues: Iterable[str]) -> None:
        """Pass on to other workers the wake-ups that `wait` took and this worker could not use."""

    async def close(self) -> None: ...


class Feed(Protocol):
    """Messages that nobody acknowledges: control messages, replies and live events."""

    async def open(self) -> None:
        """Begin to listen, or begin again after an error."""

    async def next(self) -> bytes: ...

    async def close(self) -> None: ...


class ControlFeed(Feed, Protocol):
    """Listens on the control channel, and on those `other_channels` that the login may use."""

    @property
    def channel(self) -> str:
        """Where the message that `next` last returned came from."""


class ControlPlane(Protocol):
    """The engine's channel for cancellations and live events."""

    def feed(self) -> ControlFeed:
        """A new subscription, which the caller opens and closes."""

    async def broadcast(self, messages: Sequence[bytes]) -> None: ...

    async def close(self) -> None: ...


class Presence(Protocol):
    """What a worker sends and receives apart from jobs."""

    @property
    def control(self) -> ControlFeed:
        """The engine's control messages, such as cancellations."""

    @property
    def backlog(self) -> Backlog: ...

    async def server_id(self) -> str:
        """Changes whenever the store restarts or fails over, and so may have lost writes."""

    async def announce_starting(self, group: str) -> None:
        """Say, for the next few seconds, that the worker is connected but its app is loading."""

    async def advertise(self, heartbeats: Mapping[str, bytes], descriptor: bytes | None) -> None:
        """Write the worker's heartbeats, by group. Each lasts for 35 seconds.

        A full refresh has every group's heartbeat and the descriptor. An update of only some
        heartbeats has None for the descriptor.
        """

    async def withdraw(self, groups: Sequence[str]) -> None:
        """Remove what `advertise` wrote."""

    async def directives(self, key: str) -> bytes | None:
        """What the operator has written under a Layout's `directives_key`.

        It may raise ValueError for a document that is too large to read.
        """

    async def beat(self, beats: Sequence[bytes]) -> None:
        """Tell the engine that these steps are still running."""

    async def broadcast(self, messages: Sequence[bytes]) -> None:
        """Publish control messages."""

    async def close(self) -> None: ...


class Observer(Protocol):
    """Reads queues without claiming from them, cheaply enough to watch thousands each second."""

    async def read(self, queries: Sequence[Query]) -> list[QueueReading]:
        """A queue that cannot be read gets an `error` of its own, and the others are still read."""

    async def have_jobs(self, groups: Sequence[tuple[str, ...]]) -> list[bool]:
        """For each tuple of queues, whether a job is waiting or delayed in any of them.

        It is far cheaper than `read`. The answer is False for queues that cannot be read.
        """

    async def read_limits(self, queries: Sequence[LimitQuery]) -> list[LimitReading]:
        """A limit that cannot be read gets an `error` of its own, and the others are still read."""

    async def values(self, keys: Sequence[str], max_bytes: int) -> list[bytes | int | None]:
        """What workers have written under these keys of a Layout.

        A value that is over `max_bytes` is not read, and its size is returned instead.
        """


class Inspector(Protocol):
    """What the client tools read of one address. It may search the whole store, so it is slow."""

    @property
    def observer(self) -> Observer: ...

    @property
    def finder(self) -> Finder: ...

    @property
    def failures(self) -> FailureStore: ...

    async def groups(self) -> set[str]:
        """The groups that have a task queue."""

    async def heartbeats(self) -> dict[str, bytes | int]:
        """Each live heartbeat by its key, or its size if it is too large to read."""

    async def send_replies(self, queue: str, wait: bool) -> list[bytes]:
        """Take results of `durable-pools send`. With `wait`, it pauses briefly if there is none."""

    async def close(self) -> None: ...


class WorkerBackend(Protocol):
    """Opens what a worker needs of one address on one store. Nothing connects until it is used."""

    def queue(self, queues: Sequence[str], options: LeaseOptions) -> Queue: ...

    def presence(self, options: LeaseOptions) -> Presence: ...


class Backend(WorkerBackend, Protocol):
    """Also opens what the clients and the tools need."""

    def control_plane(self, options: LeaseOptions) -> ControlPlane | None:
        """None if the store carries no control messages, and no server was given that does."""

    def tenant_feed(self, options: LeaseOptions, tenant: str | None) -> Feed:
        """A tenant's live events or, given no tenant, the replies to this instance's requests."""

    def inspector(self) -> Inspector: ...
