"""What a transport does for a worker and for the operator, whatever store it runs on.

Any call may raise BrokerError, and may then have taken effect or not. No call is sent twice, and
each ends by itself once the store stops making progress, so a caller needs no timeout of its own.
The contract tests in tests/integration hold every implementation to what is said here.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Protocol

from durable_pools.queues.jobs import (
    ClaimRequest,
    ExchangeResult,
    Job,
    LimitUpdates,
    Message,
    RenewResult,
    Settlement,
    SweepResult,
)
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.readings import Holder, LimitQuery, LimitReading, Query, QueueReading


class Queue(Protocol):
    """One worker's access to the queues that it serves.

    `renew` and `wait` may each run alongside any other call. The others take turns.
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
        """The engine's own words for a job that is past `max_stalls`."""

    @property
    def recheck_every(self) -> float:
        """Seconds after which an empty queue should be tried though `wait` has not named it."""

    def was_claimed_before(self, job: Job) -> bool:
        """Whether any worker held the job before this claim, even one that only handed it back."""

    async def send(self, messages: Iterable[Message]) -> None:
        """Add jobs. Unlike the other calls, this is refused when the store is full."""

    async def exchange(
        self,
        settlements: Sequence[Settlement],
        claims: Sequence[ClaimRequest],
        limit: int,
        messages: Sequence[Message] = (),
        updates: LimitUpdates | None = None,
    ) -> ExchangeResult:
        """Send the messages, settle, then claim at most `limit` jobs.

        A settlement and its message are one atomic step, which is taken only while the job's lease
        is ours, so it is safe to give again. If one is refused, nothing is claimed.
        The limit is shared evenly among the queues that have jobs,
        and the first in `claims` get any remainder. `updates` are applied before anything is
        claimed. A permit lasts until it is returned there, or until its job's lease ends.
        """

    async def reorder(self, queues: Collection[str]) -> Collection[str]:
        """Go on sorting these queues' new jobs. Returns the queues that still have some to sort.

        A queue in `options.fair_by` is claimed from in rounds, within each priority. A key has one
        job in a round, and a new key joins the round after the one that is being claimed. A job
        that has been claimed before goes first. One call sorts only so much, so `exchange` may
        give fewer jobs than it could, and names the queues that need this call.
        """

    async def renew(self, jobs: Sequence[Job]) -> RenewResult:
        """Extend the jobs' leases, and store their counts of stalls.

        No other call can hold this one up, however large its payloads. Call it even with no jobs:
        it also extends the claims of an `exchange` whose reply is still arriving. A lease that
        has run out is taken again if nobody has claimed the job since.
        """

    async def sweep(self) -> SweepResult:
        """Requeue the jobs whose leases have run out, each with a stall counted."""

    async def release_unknown(self, held: Iterable[Job]) -> int:
        """Hand back each job that we claimed in a call whose reply was lost. Returns how many."""

    async def requeue_jobs_of(self, holder: Holder) -> int:
        """Do at once what a sweep would, for a worker that is known to be dead."""

    async def wait(self, queues: Sequence[str]) -> Collection[str]:
        """Wait a bounded time, and return the queues that may have a job now."""

    async def interrupt_wait(self) -> None:
        """Make `wait` return soon, because it is watching the wrong queues."""

    async def return_wakeups(self, queues: Iterable[str]) -> None:
        """Let another worker have the wake-ups that `wait` took and this one could not use."""

    async def close(self) -> None: ...


class Feed(Protocol):
    """Messages that nobody acknowledges: control, replies and live events."""

    async def open(self) -> None:
        """Begin to listen, or begin again after an error."""

    async def next(self) -> bytes: ...

    async def close(self) -> None: ...


class Presence(Protocol):
    """What a worker says and hears apart from jobs."""

    @property
    def control(self) -> Feed:
        """The engine's control messages, such as cancellations."""

    async def announce_starting(self, token: str) -> None:
        """Say, for the next few seconds, that the worker is connected but its app is loading."""

    async def advertise(self, heartbeats: Mapping[str, bytes], descriptor: bytes | None) -> None:
        """Write the worker's heartbeats, by token. Each lasts for 35 seconds.

        A full round has every token's heartbeat, and the descriptor. Other rounds have None.
        """

    async def withdraw(self, tokens: Sequence[str]) -> None:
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
    """Reads queues from outside, cheaply enough to watch thousands each second."""

    async def read(self, queries: Sequence[Query]) -> list[QueueReading]:
        """A queue that cannot be read has an `error` of its own, and fails no other."""

    async def have_jobs(self, groups: Sequence[tuple[str, ...]]) -> list[bool]:
        """For each group of queues, whether a job is waiting or delayed in any of them.

        It is far cheaper than `read`. A group that cannot be read has none.
        """

    async def read_limits(self, queries: Sequence[LimitQuery]) -> list[LimitReading]:
        """A limit that cannot be read has an `error` of its own, and fails no other."""

    async def values(self, keys: Sequence[str], max_bytes: int) -> list[bytes | int | None]:
        """What workers have written under these keys of a Layout.

        A value that is over `max_bytes` is not read: its size stands in its place.
        """


class Inspector(Protocol):
    """What the client tools read of one address. It may search the whole store, unlike a loop."""

    @property
    def observer(self) -> Observer: ...

    async def tokens(self) -> set[str]:
        """Those that have a task queue."""

    async def heartbeats(self) -> dict[str, bytes | int]:
        """Each live one by its key. One that is too large has its size in its place."""

    async def send_replies(self, queue: str, wait: bool) -> list[bytes]:
        """Take results of `durable-pools send`. With `wait`, it pauses briefly if there is none."""

    async def close(self) -> None: ...
