"""What is done for jobs while they wait: by workers and, for a pool at zero, by the operator.

**Ended runs.** The engine announces a cancellation or a failure once, and leaves the run's jobs in
their queues. So whoever hears that writes it in the *record* of each queue that has jobs, and a
worker reads the records before its first claim. An entry is removed when the run starts again, or
once it is older than the queue's oldest job, since it can then apply to none.

**Beats.** The engine counts a step's `timeoutMs` from its dispatch, and starts again at each beat,
whoever sends it. A task does not say whether it has a timeout, so the first jobs of each queue all
get a beat every second. A short lock on the queue makes one sender enough.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from durable_pools.queues.failures import FailureStore
from durable_pools.queues.layout import Layout
from durable_pools.wire.control import Ending, RunChanges
from durable_pools.wire.messages import Head, beat, leading_members

BEAT_EVERY_SECONDS = 1
BEAT_LOCK_MS = 900
MIN_WAIT_FOR_BEAT_MS = 500  # most jobs are claimed sooner, and so cost nothing
TASK_START_BYTES = 2048  # of a waiting job that are read for its ids
MAX_READ_BYTES = 8 * 2**20  # of the jobs that one call looks into

TIDY_EVERY_SECONDS = 60
# The age of a queue's oldest job is found from this many jobs in each state. If it has more, one
# that was not seen may be older, so its record keeps at least a day.
AGE_SAMPLE = 1000
UNSURE_AGE_MS = 86_400_000
RECORD_TTL_MS = 30 * 86_400_000  # after which a record that nobody tidies any more is removed

_READ_FOR_SECONDS = 0.3  # in one round. Jobs that were not read by then are read in the next.


class Backlog(Protocol):
    """Any call may raise BrokerError, and is safe to make again. A broken queue is passed over."""

    @property
    def failures(self) -> FailureStore:
        """The queues' records of failures, on the same connection."""

    async def record(self, queues: Sequence[str], changes: RunChanges) -> None:
        """Writes the changes in the record of each of these queues that has any job."""

    async def ended_runs(self, queue: str) -> dict[str, Ending]:
        """The queue's whole record."""

    async def tidy(self, queues: Sequence[str]) -> dict[str, int]:
        """Trims the queues' records, and removes the jobs that failed over a day ago.

        Returns for each queue the time before which its record now has nothing.
        """

    async def take_turn(self, queues: Sequence[str], most: int) -> dict[str, list[bytes]]:
        """The first jobs of each queue for which nobody has sent this second's beats.

        The caller must now send them. Each job is given as a name that no other job will have.
        """

    async def starts(self, queue: str, jobs: Sequence[bytes]) -> list[bytes]:
        """The start of each job's data, or nothing if it has gone. It may answer for only the
        first few, if they are large.
        """

    async def first(self, queue: str) -> bytes:
        """The start of the data of one waiting job, or nothing."""

    async def beat(self, layout: Layout, beats: Sequence[bytes]) -> None:
        """Sends beats that must not delay those of running steps."""


class WaitingBeats:
    """Sends the beats of one pool's waiting steps. It reads each job once."""

    def __init__(self, layout: Layout, groups: Mapping[str, str]) -> None:
        """`groups` has each queue's group."""
        self._layout = layout
        self._groups = groups
        self._heads: dict[str, dict[bytes, Head | None]] = {}  # by queue, and then by job

    async def send(self, backlog: Backlog, queues: Collection[str]) -> None:
        self._heads = {queue: self._heads[queue] for queue in self._heads.keys() & queues}
        turns = await backlog.take_turn(list(queues), self._layout.max_waiting_beats)
        read_until = time.monotonic() + _READ_FOR_SECONDS
        for queue, jobs in turns.items():
            known = self._heads.get(queue, {})
            heads = self._heads[queue] = {job: known[job] for job in jobs if job in known}
            while unread := [job for job in jobs if job not in heads]:
                starts = await backlog.starts(queue, unread)
                heads.update(zip(unread, map(_step_in, starts), strict=False))
                if time.monotonic() > read_until:
                    break
            group = self._groups[queue]
            if beats := [beat(head, group, None) for head in heads.values() if head]:
                await backlog.beat(self._layout, beats)


def _step_in(start: bytes) -> Head | None:
    match leading_members(start):
        case {"runId": str(run_id), "seq": int(seq), "stepId": str(step_id)}:
            return Head(run_id, "", seq, step_id)
    return None
