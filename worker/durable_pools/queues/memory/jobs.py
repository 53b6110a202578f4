"""The jobs of one queue, and the order in which they are claimed."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import chain, count

from durable_pools.queues.fairness import MAX_READ_BYTES, NO_KEY, Rounds, key_of
from durable_pools.wire.control import Ending
from durable_pools.wire.fairness import Path
from durable_pools.wire.messages import read_message
from durable_pools.wire.payloads import PayloadBounds, PayloadError

_READ_FOR_KEY = PayloadBounds(max_bytes=MAX_READ_BYTES, max_depth=600)


@dataclass(eq=False, slots=True, kw_only=True)
class StoredJob:
    id: bytes
    data: bytes
    priority: float  # higher is more urgent
    enqueued_ms: int
    claims: int = 0
    stalls: int = 0
    note: bytes = b""
    lease: bytes = b""  # of its last claim, unless its worker ended that claim
    lease_ends_ms: int = 0


@dataclass(slots=True)
class _Band:
    """The waiting jobs of one priority. The three parts are claimed in this order."""

    returned: deque[StoredJob] = field(default_factory=deque)
    in_rounds: list[tuple[int, int, StoredJob]] = field(default_factory=list)  # a heap
    unsorted: deque[StoredJob] = field(default_factory=deque)
    rounds: Rounds = field(default_factory=Rounds)

    def __len__(self) -> int:
        return len(self.returned) + len(self.in_rounds) + len(self.unsorted)


class StoredQueue:
    def __init__(self) -> None:
        self.added = 0
        self.active: dict[bytes, StoredJob] = {}  # by id, oldest claim first
        self.delayed: list[tuple[int, int, StoredJob]] = []  # a heap, by when each is due
        self.failed: list[tuple[bytes, str]] = []  # each job's data, and the reason
        self.jobs: dict[bytes, StoredJob] = {}  # all that have not ended, by id
        self.ended: dict[str, Ending] = {}  # its record of the runs that have ended
        self._bands: defaultdict[float, _Band] = defaultdict(_Band)
        self._order = count()

    def __len__(self) -> int:
        """How many jobs are waiting. A delayed job counts once `promote` has found it due."""
        return sum(map(len, self._bands.values()))

    def add(self, data: bytes, priority: float, now_ms: int, due_ms: int | None) -> StoredJob:
        self.added += 1
        job = StoredJob(id=b"%d" % self.added, data=data, priority=priority, enqueued_ms=now_ms)
        self.jobs[job.id] = job
        if due_ms is None:
            self._bands[priority].unsorted.append(job)
        else:
            self.delay(job, due_ms)
        return job

    def waiting(self) -> list[StoredJob]:
        return [
            job
            for _, band in sorted(self._bands.items(), reverse=True)
            for job in chain(band.returned, (x for *_, x in sorted(band.in_rounds)), band.unsorted)
        ]

    def delay(self, job: StoredJob, due_ms: int) -> None:
        heappush(self.delayed, (due_ms, next(self._order), job))

    def promote(self, now_ms: int) -> None:
        """The delayed jobs that are due join the back of the queue, or with a note its front."""
        while self.delayed and self.delayed[0][0] <= now_ms:
            *_, job = heappop(self.delayed)
            band = self._bands[job.priority]
            (band.returned if job.note else band.unsorted).append(job)

    def put_first(self, job: StoredJob) -> None:
        self._bands[job.priority].returned.appendleft(job)

    def take_again(self, job: StoredJob) -> None:
        """Undoes `put_first`."""
        self._bands[job.priority].returned.remove(job)
        self.active[job.id] = job

    def take(self) -> StoredJob:
        band = self._bands[max(priority for priority, band in self._bands.items() if band)]
        if band.returned:
            job = band.returned.popleft()
        else:
            job = heappop(band.in_rounds)[-1] if band.in_rounds else band.unsorted.popleft()
        self.active[job.id] = job
        return job

    def sort(self, path: Path) -> None:
        """Gives each new job its place in the rounds of `fair_by`."""
        for band in self._bands.values():
            if band.in_rounds:
                band.rounds.closed = band.in_rounds[0][0]
            else:
                band.rounds = Rounds()
            for job in band.unsorted:
                if job.claims:
                    band.returned.append(job)
                else:
                    number = band.rounds.place(_key(job.data, path))
                    heappush(band.in_rounds, (number, next(self._order), job))
            band.unsorted.clear()


def _key(data: bytes, path: Path) -> str:
    try:
        return key_of(read_message(data, _READ_FOR_KEY), ("input", *path))
    except PayloadError:
        return NO_KEY
