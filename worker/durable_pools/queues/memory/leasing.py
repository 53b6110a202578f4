"""What each of a Queue's calls does to the store. Each method is one atomic step."""

import math
from collections import deque
from collections.abc import Collection, Iterable, Sequence

from durable_pools.queues import bullmq
from durable_pools.queues.checkpoints import MARKER, TTL_MS, CheckpointRequests
from durable_pools.queues.jobs import (
    DEFAULT_MAX_STALLS,
    MAX_CLAIM_BYTES,
    MAX_NOTE_BYTES,
    Action,
    ClaimRequest,
    ExchangeResult,
    Job,
    LeaseOutcome,
    LimitUpdates,
    Message,
    PeekRequest,
    Permits,
    QueueRequest,
    RenewResult,
    ResumeRequest,
    Settlement,
    SweepResult,
)
from durable_pools.queues.lease_tokens import LeaseTokens
from durable_pools.queues.limits import PermitAllocator
from durable_pools.queues.memory.jobs import StoredJob
from durable_pools.queues.memory.store import MemoryStore
from durable_pools.queues.options import LeaseOptions
from durable_pools.wire.messages import HEAD_BYTES

REFUSED = "is refusing every operation"


class Leasing:
    """For one worker."""

    stalled_too_often = bullmq.STALLED_TOO_OFTEN

    def __init__(self, store: MemoryStore, queues: Sequence[str], options: LeaseOptions) -> None:
        self.tokens = LeaseTokens(options.instance)
        self.max_stalls = DEFAULT_MAX_STALLS if options.max_stalls is None else options.max_stalls
        self._store = store
        self._queues = queues
        self._options = options
        self._limits = store.limits[options.limit_scope]

    def send(self, messages: Iterable[Message]) -> list[str]:
        """Returns the errors."""
        errors = []
        for each in messages:
            if each.queue in self._store.refusing:
                errors.append(f"{each.queue} {REFUSED}")
            else:
                self._store.add(each.queue, each.payload, each.priority or 0)
        return errors

    def exchange(
        self,
        settlements: Sequence[Settlement],
        requests: Sequence[QueueRequest],
        max_jobs: int,
        messages: Sequence[Message] = (),
        updates: LimitUpdates | None = None,
    ) -> ExchangeResult:
        reply = ExchangeResult([], [], errors=self.send(messages), now_ms=self._store.now_ms())
        reply.outcomes = [self._settle(each, reply.errors) for each in settlements]
        if LeaseOutcome.REFUSED in reply.outcomes:
            max_jobs = 0
        resumes = [each for each in requests if isinstance(each, ResumeRequest)]
        for request in resumes:  # its jobs may have been given permits in a reply that was lost
            for job in request.jobs:
                self._limits.give_back(Permits(job.lease, _names(request)))
        asked = (name for each in requests for name in _names(each))
        updates = updates or LimitUpdates()
        allocator = self._limits.allocator(asked, updates, reply.now_ms, self._options.lease_ms)
        given = allocator.share_out(resumes, [len(each.jobs) for each in resumes], math.inf)
        for request, count in zip(resumes, given, strict=True):
            reply.resumed += (self._with_permits(job, request) for job in request.jobs[:count])
        others = [each for each in requests if not isinstance(each, ResumeRequest)]
        self._claim(others, max_jobs, allocator, reply)
        for job in reply.jobs:
            job.may_have_checkpoint = self._store.get(job.queue + MARKER) is not None
        reply.limited = {x: s for x, s in allocator.held_back.items() if x not in reply.empty}
        reply.errors = list(dict.fromkeys(reply.errors))
        return reply

    def no_permit_for_ms(self, request: ClaimRequest | ResumeRequest) -> int:
        """See the PermitAllocator's method of this name."""
        allocator = self._limits.allocator(_names(request), LimitUpdates(), self._store.now_ms(), 0)
        return allocator.no_permit_for_ms(request)

    def sort(self, queue: str) -> None:
        backlog = self._store.queues[queue]
        backlog.promote(self._store.now_ms())
        if path := self._options.fair_by.get(queue):
            backlog.sort(path)

    def renew(
        self, jobs: Sequence[Job], checkpoints: CheckpointRequests | None = None
    ) -> RenewResult:
        ends_ms = self._store.now_ms() + self._options.lease_ms
        outcomes = []
        for job in jobs:
            outcomes.append(outcome := self._hold(job))
            if outcome is LeaseOutcome.DONE:
                self._annotate(job).lease_ends_ms = ends_ms
                if job.permits:
                    self._limits.renew(Permits(job.lease, job.permits), ends_ms)
        checkpoints = checkpoints or CheckpointRequests()
        for key in checkpoints.removals:
            self._store.remove(key)
        for write in checkpoints.writes:
            if outcomes[write.job] is LeaseOutcome.DONE:
                self._store.put(write.key, write.value, TTL_MS / 1000)
                self._store.put(jobs[write.job].queue + MARKER, b"1", TTL_MS / 1000)
        return RenewResult(outcomes, checkpoints=list(map(self._store.get, checkpoints.reads)))

    def sweep(self) -> SweepResult:
        reply = SweepResult()
        now_ms = self._store.now_ms()
        for queue, stored in self._active():
            if stored.lease_ends_ms < now_ms:
                stored.stalls += 1
                if stored.stalls > self.max_stalls:
                    reply.doomed.append(self._lease(queue, stored))
                else:
                    self._requeue(queue, stored)
                    reply.requeued += 1
        return reply

    def take_back(
        self, prefix: str, spared: Collection[bytes], *, has_died: bool, remark: bytes = b""
    ) -> int:
        """Requeues the jobs whose lease tokens start with `prefix`. Returns how many."""
        taken = 0
        for queue, stored in self._active():
            if stored.lease.startswith(prefix.encode()) and stored.lease not in spared:
                self._limits.take_back(stored.lease, has_died, self._store.now_ms())
                stored.stalls += has_died
                if len(stored.note + remark) <= MAX_NOTE_BYTES:
                    stored.note += remark
                self._requeue(queue, stored)
                taken += 1
        return taken

    def _active(self) -> list[tuple[str, StoredJob]]:
        """The newest claim first, so that jobs which each go to the front keep their order."""
        queues = self._store.queues
        return [(x, each) for x in self._queues for each in reversed(queues[x].active.values())]

    def _claim(
        self,
        requests: Sequence[ClaimRequest | PeekRequest],
        max_jobs: int,
        allocator: PermitAllocator,
        reply: ExchangeResult,
    ) -> None:
        store = self._store
        for queue in (each.queue for each in requests if each.queue in store.refusing):
            reply.errors.append(f"{queue} {REFUSED}")
            reply.empty[queue] = math.inf
        requests = [each for each in requests if each.queue not in store.refusing]
        for each in requests:
            self.sort(each.queue)
        claims = [each for each in requests if isinstance(each, ClaimRequest)]
        wanted = [min(each.count, len(store.queues[each.queue])) for each in claims]
        given = allocator.share_out(claims, wanted, max_jobs)
        turns = deque((each, count) for each, count in zip(claims, given, strict=True) if count)
        size = 0
        while turns and size < MAX_CLAIM_BYTES:
            request, count = turns.popleft()
            job = self._lease(request.queue, store.queues[request.queue].take())
            reply.jobs.append(self._with_permits(job, request))
            size += job.size
            if count > 1:
                turns.append((request, count - 1))
        for each in requests:
            backlog = store.queues[each.queue]
            if not backlog:
                due_ms = backlog.delayed[0][0] if backlog.delayed else math.inf
                reply.empty[each.queue] = (due_ms - reply.now_ms) / 1000
                store.drop_wakeup(each.queue)
            elif any(job.queue == each.queue for job in reply.jobs):
                store.wake_a_worker(each.queue)

    def _lease(self, queue: str, stored: StoredJob) -> Job:
        stored.claims += 1
        stored.lease = f"{self.tokens.next_call_prefix()}0".encode()
        stored.lease_ends_ms = self._store.now_ms() + self._options.lease_ms
        size = len(stored.data)
        data = stored.data[:HEAD_BYTES] if size > self._options.max_bytes else stored.data
        doomed = self.stalled_too_often if stored.stalls > self.max_stalls else None
        ids = stored.id, stored.lease, b"%d" % stored.claims
        return Job(queue, *ids, data, size, stored.enqueued_ms, stored.stalls, doomed, stored.note)

    def _with_permits(self, job: Job, request: ClaimRequest | ResumeRequest) -> Job:
        if names := _names(request):
            job.permits = names
            ends_ms = self._store.now_ms() + self._options.lease_ms
            self._limits.grant(Permits(job.lease, names), ends_ms)
        return job

    def _hold(self, job: Job) -> LeaseOutcome:
        """A job that has been requeued is taken again if nobody has claimed it since."""
        backlog = self._store.queues[job.queue]
        stored = backlog.jobs.get(job.id)
        if stored is None or not stored.lease:
            return LeaseOutcome.GONE
        if stored.lease != job.lease:
            return LeaseOutcome.TAKEN
        if job.id not in backlog.active:
            backlog.take_again(stored)
        return LeaseOutcome.DONE

    def _annotate(self, job: Job) -> StoredJob:
        stored = self._store.queues[job.queue].jobs[job.id]
        stored.stalls = job.stalls
        stored.note = job.note
        return stored

    def _settle(self, settlement: Settlement, errors: list[str]) -> LeaseOutcome:
        job = settlement.job
        if (outcome := self._hold(job)) is not LeaseOutcome.DONE:
            return outcome
        if settlement.message and (refusals := self.send([settlement.message])):
            errors += refusals
            return LeaseOutcome.REFUSED
        backlog = self._store.queues[job.queue]
        stored = self._annotate(job)
        stored.lease = b""
        if settlement.action is Action.RELEASE:
            self._requeue(job.queue, stored)
            return outcome
        del backlog.active[job.id]
        if settlement.action is Action.DELAY:
            backlog.delay(stored, self._store.now_ms() + settlement.delay_ms)
            self._store.wake_a_worker(job.queue)
        else:
            del backlog.jobs[job.id]
        if settlement.action is Action.FAIL:
            backlog.failed.append(
                (stored.data, settlement.reason.encode(errors="replace").decode())
            )
        return outcome

    def _requeue(self, queue: str, stored: StoredJob) -> None:
        backlog = self._store.queues[queue]
        del backlog.active[stored.id]
        backlog.put_first(stored)
        self._store.wake_a_worker(queue)


def _names(request: QueueRequest) -> tuple[str, ...]:
    return () if isinstance(request, PeekRequest) else tuple(x.name for x in request.limits)
